import asyncio
import json

from profilelease.guard.browser.pages import Pages
from profilelease.guard.cdp_pipe import Pipe


class Tab:
    """The far end of the pipe. Its page goes once it has been told to `times` times."""

    def __init__(self, times):
        self.pipe, self.times = Pipe(lambda method, params: None, lambda: None), times
        self.pipe.connection_made(self)

    def is_closing(self):
        return False

    def write(self, data):
        call = json.loads(data[:-1])
        self._say({"id": call["id"], "result": {"sessionId": "session"}})
        self.times -= call["method"] == "Runtime.evaluate"
        if not self.times:
            self._say({"method": "Page.frameNavigated", "params": {"frame": {}}, "sessionId": "session"})

    def _say(self, message):
        data = json.dumps(message, separators=(",", ":")).encode() + b"\0"
        asyncio.get_running_loop().call_soon(self.pipe.data_received, data)


def test_a_client_may_close_a_tab_that_the_end_of_the_lease_is_leaving():
    async def leave_twice():
        tab = Tab(times=2)
        pages = Pages(tab.pipe)
        await asyncio.gather(pages.leave("tab"), pages.leave("tab"))
        return tab.times

    assert asyncio.run(leave_twice()) == 0


class Halted(Tab):
    """It answers no script until it `runs`."""

    def __init__(self):
        super().__init__(times=-1)
        self.unanswered, self.runs = [], False

    def write(self, data):
        call = json.loads(data[:-1])
        listed = [{"targetId": "tab", "type": "page", "url": "https://shop.example/"}]
        if call["method"] == "Runtime.evaluate" and not self.runs:
            self.unanswered.append(call)
        else:
            self._say({"id": call["id"], "result": {"sessionId": "session", "targetInfos": listed}})


def test_a_halted_tab_is_asked_once_and_its_answer_ends_the_halt():
    async def check():
        tab = Halted()
        pages = Pages(tab.pipe)
        pages.halted("tab")
        assert not pages.is_halted("tab")  # its worker may be about to answer the dialog
        pages.halted("tab", after_s=0)
        for _ in range(3):
            await pages.catch_up({"tab"})
            assert await pages.that_listen(["tab"]) == []
        [call] = tab.unanswered
        tab.runs = True
        tab.write(json.dumps(call).encode() + b"\0")
        await pages.catch_up()
        assert not pages.is_halted("tab")

    asyncio.run(check())
