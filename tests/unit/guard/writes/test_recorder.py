"""The recorder on a real store and a real gate, with the browser's side of the pipe played by the test."""

import asyncio
import base64
import contextlib
import itertools
import json
import time
from functools import wraps
from unittest.mock import AsyncMock, Mock

import pytest

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.records import StoredCheckpoint
from profilelease.core.terms import Terms
from profilelease.core.writes import polls
from profilelease.core.writes.ledger import Step
from profilelease.guard import store_writer
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.context import Guard
from profilelease.guard.gate.server import Gate
from profilelease.guard.lifetime import Lifetime
from profilelease.guard.writes import open_writes
from profilelease.guard.writes import recorder as recorder_module
from profilelease.guard.writes.recorder import Recorder
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import NeedsReview, ProfileLeaseError
from profilelease.services.context import Fleet, new_id
from profilelease.services.holder import Holder
from profilelease.store import queries
from tests.support.product import stores

PAY = Step("pay", sensitive=True)
LEFT, REFUSED = "Fetch.continueRequest", "Fetch.failRequest"


class Rig:
    """Also the transport of the browser's pipe."""

    def __init__(self, fleet, kind, terms):
        task = "order-1" if kind is LeaseKind.TASK else None
        request = LeaseRequest(id=new_id(), owner=fleet.owner(), kind=kind, task=task, terms=Terms(**terms))
        self.store = fleet.store
        self.holder = Holder(
            fleet, fleet.store.update("p", lambda s: leases.grant(s, request, None)), uptime_s()
        )
        unused = dict.fromkeys(("admits", "on_unwatched", "on_traffic", "has_escaped", "failures"))
        gate = Gate(None, permitted=lambda: True, terms=Terms(), **unused)
        gate.watching = True
        self.guard = Guard(self.holder, gate, Lifetime(gate.shut, lambda: True), Mock())
        self.store_writer, self.counter = self.guard.store_writer, self.guard.counter
        self.recorder = Recorder(self.guard, [], Mock(of_frame=AsyncMock(return_value=None)))
        self.pipe = Pipe(lambda method, params: None, lambda: None)
        self.pipe.connection_made(self)
        self.abandoned, self.stored_when_it_left = set(), {}
        self._fates, self._ids = {}, map(str, itertools.count())

    def is_closing(self):
        return False

    def write(self, data):
        call = json.loads(data[:-1])
        request_id = call["params"]["requestId"]
        if not (fate := self._fates[request_id]).done():
            self.stored_when_it_left[request_id] = [write.url for write in self.doubted]
            fate.set_result(call["method"])
        elif request_id in self.abandoned:
            reply = b'{"id":%d,"error":{"message":"Invalid InterceptionId."}}\0' % call["id"]
            asyncio.get_running_loop().call_soon(self.pipe.data_received, reply)

    @property
    def doubted(self):
        task = self.store.read("p").task
        return task.ledger.writes if task else ()

    def events(self, kind):
        return [event.detail for event in queries.events(self.store, "p") if event.kind == kind]

    def pause(self, path, method="POST", kind="Fetch", body=b"", **headers):
        """Returns the request's id, and the future of what the recorder did with it."""
        request_id = next(self._ids)
        self._fates[request_id] = asyncio.get_running_loop().create_future()
        entries = [{"bytes": base64.b64encode(body).decode()}]
        request = {"url": f"https://shop.example{path}", "method": method, "headers": headers}
        event = {
            "requestId": request_id,
            "resourceType": kind,
            "request": request | {"postDataEntries": entries},
        }
        self.recorder.paused(self.pipe, event)
        return request_id, self._fates[request_id]

    async def send(self, path, fate=LEFT, **facts):
        request_id, done = self.pause(path, **facts)
        assert await done == fate
        return request_id

    async def answer(self, request_id):
        before = len(self.events("answer"))
        event = {"requestId": request_id, "request": {"url": ""}, "responseStatusCode": 200}
        self.recorder.paused(self.pipe, event)
        await self.until(lambda: len(self.events("answer")) > before)

    async def checkpoint(self):
        await self.recorder.checkpoint(StoredCheckpoint("here"), self.recorder.moment)

    @contextlib.asynccontextmanager
    async def step(self, step):
        await self.recorder.begin_step(step, lambda: True)
        yield
        await self.recorder.end_step(step.name, True, asyncio.sleep(0))

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            await asyncio.sleep(0.005)


def in_a_lease(kind=LeaseKind.TASK, **terms):
    def decorate(test):
        async def run(fleet):
            rig = Rig(fleet, kind, terms)
            with rig.holder:
                await test(rig)

        @wraps(test)
        def plain():
            stores.add("p")
            with Fleet() as fleet:
                asyncio.run(run(fleet))

        del plain.__wrapped__  # or pytest would look for a fixture called `rig`
        return plain

    return decorate


@in_a_lease()
async def test_a_write_is_in_the_store_before_it_leaves(rig):
    request_id = await rig.send("/cart?item=secret")
    assert rig.stored_when_it_left[request_id] == ["https://shop.example/cart?item="]


@in_a_lease()
async def test_of_writes_in_turn_each_answer_shares_the_next_ones_commit(rig):
    def answer(request_id):
        rig.recorder.paused(
            rig.pipe, {"requestId": request_id, "request": {"url": ""}, "responseStatusCode": 200}
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_writes, "NEXT_COMMIT_S", 60)
        patch.setattr(store_writer, "NEXT_COMMIT_S", 60)
        await rig.answer(await rig.send("/cart"))
        before = rig.holder.profile.version
        for number in range(10):
            answer(request_id := await rig.send("/cart"))
            assert len(rig.stored_when_it_left[request_id]) == number + 2
            await asyncio.sleep(0.005)  # time enough for a commit of its own to begin
        assert rig.holder.profile.version - before < 15  # 10, and perhaps a heartbeat or the first request's
        await rig.answer(await rig.send("/order"))  # a sensitive write's answer waits for nothing
        answer(await rig.send("/cart"))
        await asyncio.sleep(0.005)
        await rig.checkpoint()
    assert len(rig.events("answer")) == 13
    assert queries.events(rig.store, "p")[-1].kind == "checkpoint"

    rig.recorder.activity.command("Input.dispatchMouseEvent")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_writes, "NEXT_COMMIT_S", 60)
        await rig.answer(await rig.send("/cart"))  # with no next commit


@in_a_lease(LeaseKind.LIVE_BROWSER)
async def test_closing_a_live_browser_waits_for_a_write_and_not_for_a_long_poll(rig):
    writes = rig.recorder.open_writes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(polls, "HELD_S", 0)
        patch.setattr(polls, "REPEATS_WITHIN_S", 60)
        await rig.answer(await rig.send("/bus"))
        await rig.send("/bus")
    await rig.until(lambda: not writes.awaits_any)
    assert (writes.unanswered, await writes.wait()) == ([], False)
    rig.recorder.activity.command("Input.dispatchMouseEvent")
    await rig.send("/save")
    assert writes.awaits_any
    assert "POST https://shop.example/save" in writes.unanswered


@in_a_lease()
async def test_a_write_that_cannot_be_stored_is_refused(rig):
    await rig.send("/", method="GET")
    rig.guard.lifetime.stop_commits()
    await rig.send("/cart", REFUSED)


@in_a_lease(repeatable=True)
async def test_an_excused_write_leaves_at_once_and_an_hour_of_them_makes_few_events(rig):
    await rig.send("/", method="GET")
    assert rig.pause("/ping")[1].done()
    [(write, refusal)] = rig.guard.task.counts
    for _ in range(36_000 - 1):
        rig.counter.add(write, refusal)
        await rig.counter.flush(everything=False)
    await rig.counter.flush()

    times = [event["times"] for event in rig.events("excused")]
    assert (sum(times), rig.doubted) == (36_000, ())
    assert len(times) <= 17


@in_a_lease()
async def test_a_write_is_idle_only_until_the_worker_acts(rig):
    await rig.checkpoint()
    rig.recorder.activity.command("Page.captureScreenshot")
    await rig.send("/ping")
    await rig.send("/extension", Origin="chrome-extension://abc")
    await rig.send("/form", kind="Document")
    rig.recorder.activity.command("Some.newCommand")
    await rig.send("/after")

    assert [write.url.rpartition("/")[2] for write in rig.doubted] == ["extension", "form", "after"]


@in_a_lease()
async def test_an_action_while_the_checkpoint_is_stored_comes_after_it(rig):
    storing = asyncio.create_task(rig.checkpoint())
    await asyncio.sleep(0)
    rig.recorder.activity.command("Input.dispatchMouseEvent")
    await rig.send("/cart")
    await storing

    assert len(rig.doubted) == 1


@in_a_lease()
async def test_a_duplicate_is_refused_only_while_the_first_is_unanswered(rig):
    first = await rig.send("/checkout", body=b"a")
    await rig.send("/checkout", REFUSED, body=b"a")
    await rig.send("/checkout", body=b"b")
    await rig.answer(first)
    await rig.send("/checkout", body=b"a")

    assert "the same write may have taken effect already" in rig.guard.warnings.take()[0]


@in_a_lease()
async def test_a_query_is_never_a_duplicate(rig):
    async with rig.step(PAY):
        for _ in range(2):
            rig.recorder.activity.command("Input.dispatchMouseEvent")
            await rig.send("/graphql", body=b'{"query": "{ orders }"}')


@in_a_lease()
async def test_an_abandoned_write_is_noticed_and_accounted_for_by_its_step(rig):
    async with rig.step(PAY):
        rig.abandoned.add(await rig.send("/chart"))
        await rig.answer(await rig.send("/save"))
        await rig.until(lambda: rig.doubted[0].failed)

    assert rig.doubted == ()


@in_a_lease()
async def test_a_step_in_which_a_write_was_refused_is_not_finished(rig):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder_module, "read_paused", lambda event: 1 / 0)
        await rig.recorder.begin_step(PAY, lambda: True)
        await rig.send("/save", REFUSED)
    with pytest.raises(NeedsReview, match="failed to read"):
        await rig.recorder.end_step("pay", True, asyncio.sleep(0))

    assert rig.holder.task.ledger.unfinished == ("pay",)


@in_a_lease(read_only=True)
async def test_read_only_refuses_writes_and_unwatched_traffic_but_fails_nothing(rig):
    await rig.send("/cart", REFUSED)
    with pytest.raises(ProfileLeaseError, match="read-only"):
        await rig.recorder.unwatched.at_gate("shop.example", 443, websocket=True)

    assert (rig.doubted, rig.guard.task.shortfalls.count) == ((), 0)


@in_a_lease()
async def test_a_burst_shares_commits_and_no_write_stores_the_checkpoint_again(rig):
    data = json.dumps("x" * 900_000)
    await rig.recorder.checkpoint(StoredCheckpoint("large", data), None)
    database, commits = rig.store.database, []
    with pytest.MonkeyPatch.context() as patch:
        commit = database.commit
        patch.setattr(database, "commit", lambda statements: (commits.append(statements), commit(statements)))
        assert await asyncio.gather(*(rig.pause(f"/item/{n}")[1] for n in range(100))) == [LEFT] * 100

    assert len(commits) <= 3
    assert len(str(commits)) < 100_000
    with Fleet() as other:
        assert (
            other.store.task("order-1").checkpoint.data == other.store.read("p").task.checkpoint.data == data
        )


@in_a_lease()
async def test_a_write_that_the_browser_drops_in_a_crowd_fails_the_task(rig):
    first, _ = await rig.send("/first"), await rig.send("/second")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_writes, "CROWD", 1)
        rig.recorder.paused(
            rig.pipe, {"requestId": first, "request": {"url": ""}, "responseErrorReason": "Failed"}
        )

    assert "too many requests at once" in rig.guard.task.shortfalls.latest()


@in_a_lease()
async def test_past_the_limit_a_write_is_refused_and_the_worker_hears_of_it(rig):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_writes, "MAX_WRITES", 1)
        await rig.send("/first")
        await rig.send("/second", REFUSED)

    assert "too many writes are waiting" in rig.guard.task.shortfalls.latest()


@in_a_lease()
async def test_a_write_that_waited_to_be_judged_is_refused_if_that_fails(rig):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig.recorder.classifier, "describe", lambda *_: 1 / 0)
        async with rig.recorder.between_tasks():
            _, fate = rig.pause("/checkout")
        assert await asyncio.wait_for(fate, 30) == REFUSED

    assert "failed to read" in rig.guard.task.why_unfinished()


@in_a_lease(LeaseKind.WINDOW)
async def test_a_windows_first_read_is_followed_to_its_answer(rig):
    sent, write = [], rig.write
    rig.write = lambda data: sent.append(json.loads(data[:-1])["params"]) or write(data)
    await rig.send("/me", method="GET")

    assert rig.recorder.open_reads.awaited
    assert sent[0].get("interceptResponse")  # or Ctrl-C would wait for an answer that is never shown


@in_a_lease()
async def test_a_page_that_saves_its_typing_after_the_next_has_come_is_not_excused(rig):
    activity = rig.recorder.activity
    activity.target_seen({"type": "page", "targetId": "tab", "url": "https://shop.example/notes"})
    activity.command("Input.insertText", "tab")
    with rig.recorder.classifier.pages_leaving():
        activity.navigated({"id": "tab", "loaderId": "next", "url": "about:blank"})
        await rig.send("/save")
    assert [write["url"] for write in rig.events("write")] == ["https://shop.example/save"]
