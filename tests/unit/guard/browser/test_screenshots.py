"""When frames are taken, and what a killed guard leaves of them. The browser is played, and the files are real."""

import asyncio
import base64
import itertools
import json
import time
from unittest.mock import Mock

import pytest
from msgspec import Raw
from msgspec.structs import replace

from profilelease.core.leasing import leases, progress
from profilelease.core.writes.ledger import Risk, Write
from profilelease.guard.browser import screenshots
from profilelease.guard.cdp_pipe import Call, CdpError
from profilelease.host.files import make_private_dir
from profilelease.storage import replay_files
from profilelease.store import queries
from tests.unit.guard.writes.test_recorder import in_a_lease

ORDER = Write(method="POST", url="https://shop.test/pay", form=True, risk=Risk.SENSITIVE, why="")


@pytest.fixture(autouse=True)
def _nothing_by_the_clock(monkeypatch):
    for occasion, timing in screenshots.TIMINGS.items():
        monkeypatch.setitem(screenshots.TIMINGS, occasion, screenshots.Timing(timing.delay_s * 3600, 0))
    monkeypatch.setattr(screenshots, "SAVE_ACTIONS_S", 3600)
    monkeypatch.setattr(screenshots, "SAME_WRITE_S", 3600)


class Tab:
    """Also the pipe. Its image is its path."""

    def __init__(self, rig):
        make_private_dir(rig.holder.directory / ".profilelease")
        self.rig, self.shots, self._loads = rig, screenshots.Screenshots(rig.guard), itertools.count()
        self.failures, self.hangs, self.captures, self.notify = 0, False, 0, Mock()
        self._follower = asyncio.create_task(self.shots.follow(self))
        self.load("/cart")

    def load(self, path, **frame):
        self._path = path
        self.shots.target_changed({"type": "page", "targetId": "tab", "url": f"https://shop.test{path}"})
        self.shots.navigated({"id": "tab", "loaderId": str(next(self._loads)), **frame})

    def send(self, method, **params):
        self.shots.command(Call(1, method, Raw(json.dumps(params).encode())), "tab")

    def click(self):
        self.send("Input.dispatchMouseEvent", type="mousePressed")

    async def call(self, method, *_, **__):
        if method == "Target.attachToTarget":
            return {"sessionId": "ours"}
        self.captures += 1
        if self.hangs:
            await asyncio.Event().wait()
        if self.captures <= self.failures:
            raise CdpError("")
        return {"data": base64.b64encode(self._path.encode())}

    @property
    def on_disk(self):
        files = self.rig.holder.replay_files
        return files.replay(files.scene(self.rig.holder.token))

    @property
    def frames(self):
        found = self.on_disk
        return [(frame.occasion, found.images[frame.image].decode()) for frame in found.frames]

    async def has_frames(self, count):
        await self.rig.until(lambda: len(self.frames) == count)


@in_a_lease()
async def test_an_order_has_a_frame_on_each_side_although_its_worker_hurries_on(rig):
    tab = Tab(rig)
    tab.load("/checkout")
    tab.shots.write_leaves(ORDER, "tab")
    await tab.has_frames(1)
    tab.shots.write_ended(ORDER)
    tab.load("/thanks")
    tab.send("Page.navigate", url="https://shop.test/orders")
    await tab.has_frames(2)
    tab.load("/orders")
    tab.click()
    await tab.has_frames(3)

    assert tab.frames == [("write", "/checkout"), ("outcome", "/thanks"), ("page", "/orders")]


@in_a_lease()
async def test_a_burst_of_writes_shares_its_steps_frame_and_other_writes_have_none(rig):
    tab = Tab(rig)
    tab.shots.write_leaves(replace(ORDER, risk=Risk.PLAIN), "tab")
    tab.shots.sensitive_step_begins()
    await tab.has_frames(1)
    for _ in range(20):
        tab.shots.write_leaves(ORDER, "tab")
        await asyncio.sleep(0)

    assert (tab.frames, tab.captures) == ([("step", "/cart")], 1)


@in_a_lease()
async def test_the_click_is_on_disk_before_its_order_leaves_and_what_was_typed_never_is(rig):
    tab = Tab(rig)
    tab.send("Page.navigate", url="https://shop.test/find?q=hunter2")
    tab.send("Page.navigate", url=7)
    tab.send("Input.insertText", text="hunter2")
    tab.send("Input.dispatchKeyEvent", type="keyDown", key="x")
    tab.click()
    tab.shots.write_leaves(ORDER, "tab")

    assert [(each.doing, each.url) for each in tab.on_disk.actions][1:] == [
        ("open", "https://shop.test/find?q="),
        ("open", None),
        ("type", None),
        ("click", None),
    ]


@in_a_lease()
async def test_a_slow_commit_does_not_put_a_click_before_the_typing(rig):
    tab = Tab(rig)

    def slow(*arguments):
        time.sleep(0.2)
        tab.send("Input.insertText", text="1042")
        return leases.check_token(*arguments)

    rig.holder.commit(slow)
    tab.click()
    tab.shots.write_leaves(ORDER, "tab")

    typed, clicked = tab.on_disk.actions[-2:]
    assert typed.at <= clicked.at


@in_a_lease()
async def test_a_new_page_ends_a_capture_that_hangs(rig):
    tab = Tab(rig)
    tab.hangs = True
    tab.shots.sensitive_step_begins()
    await rig.until(lambda: tab.captures)
    tab.hangs = False
    tab.load("/next")
    await asyncio.wait_for(tab.shots.take(tab), 30)

    assert tab.frames == [("last", "/next")]


@in_a_lease()
async def test_the_browsers_error_page_is_kept_only_for_want_of_another(rig):
    tab = Tab(rig)
    for path in ("/first", "/second"):
        tab.load(path, unreachableUrl=path)
        await tab.shots.take(tab)

    assert tab.frames == [("last", "/first")]


@in_a_lease()
async def test_one_that_failed_is_still_due_although_nothing_changes_but_not_for_ever(rig):
    tab = Tab(rig)
    for failures, kept in ((2, ["/2"]), (3, ["/2"])):
        tab.failures, tab.captures = failures, 0
        tab.load(f"/{failures}")
        for _ in range(5):
            await tab.shots.take(tab)
        assert [image for _, image in tab.frames] == kept


@in_a_lease()
async def test_the_files_are_sealed_and_bounded_and_go_with_their_task(rig):
    tab, folder = Tab(rig), rig.holder.directory / ".profilelease"
    (folder / "frame-of-a-killed-guard.age.new").touch()
    for number in range(20):
        tab.load(f"/secret-{number}")
        await tab.shots.take(tab)
    assert len(list(folder.glob("frame-*"))) == len(tab.frames) == 12
    assert not any(b"secret" in path.read_bytes() for path in folder.iterdir())

    tab.shots.discard()
    assert (list(folder.glob("frame-*")), tab.on_disk.actions) == ([], ())


@in_a_lease()
async def test_a_shared_store_has_the_steps_frame_until_the_lease_ends_well(rig):
    def stored():
        return queries.sealed_screenshot(rig.store, "p", rig.holder.token)

    fleet, tab = rig.holder.fleet, Tab(rig)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fleet, "shared", True)
        tab.shots.sensitive_step_begins()
        await rig.until(stored)
    assert replay_files.unseal(fleet.key, stored()).image(1) == b"/cart"

    await rig.store_writer.commit(progress.finish)
    await rig.store_writer.commit(leases.release)
    assert stored() is None
