"""What a release would do, for a lease that goes on and on. It is on a real store, with no browser."""

from unittest.mock import AsyncMock, Mock, patch

from profilelease.core.leasing import leases
from profilelease.core.profiles import retention
from profilelease.core.writes.ledger import Risk, Write
from profilelease.guard.control import next_task
from profilelease.guard.control.next_task import NextTask, Switch
from profilelease.store import queries
from tests.unit.guard.writes.test_recorder import PAY, in_a_lease


def switcher(rig):
    browser = Mock(recorder=rig.recorder, finish_task=AsyncMock(), save_login=AsyncMock())
    return NextTask(rig.guard, Switch(rig.store, None, rig.holder.profile.options, ()), browser, lambda: None)


@in_a_lease()
async def test_it_says_once_an_hour_why_there_is_no_snapshot(rig):
    tasks, began_s = switcher(rig), rig.holder.began_s
    for minutes in (59, 61, 62, 122):
        with patch.object(next_task, "uptime_s", lambda minutes=minutes: began_s + 60 * minutes):
            await tasks.go_to(f"at {minutes}")
    warnings = rig.guard.warnings.take()
    assert [text.partition(" without a snapshot")[0][-3:] for text in warnings] == ["1 h", "2 h"]
    assert [event["warning"] for event in rig.events("snapshot_postponed")] == warnings


@in_a_lease()
async def test_another_host_finds_no_screenshot_of_a_finished_task(rig):
    taken_at = rig.holder.store_time()
    await rig.store_writer.commit(leases.save_screenshot, rig.holder.token, b"sealed", taken_at)
    assert queries.sealed_screenshot(rig.store, "p", rig.holder.token)
    await switcher(rig).go_to("next")
    await rig.store_writer.commit(leases.save_screenshot, rig.holder.token, b"late", taken_at - 1)

    assert queries.sealed_screenshot(rig.store, "p", rig.holder.token) is None
    assert rig.holder.profile.lease.screenshot_stored_at is None


@in_a_lease()
async def test_its_trail_stays_bounded_and_no_task_is_forgotten(rig):
    tasks = switcher(rig)
    with (
        patch.object(next_task, "TRIM_EVERY_TASKS", 20),
        patch.multiple(retention, FEWEST_EVENTS=5, MOST_EVENTS=10),
    ):
        for number in range(20):
            await tasks.go_to(f"task {number}")
        await rig.until(lambda: len(queries.events(rig.store, "p")) <= 10)
    assert queries.events(rig.store, "p")[-1].task == "task 19"
    assert rig.store.task("task 0").status == "done"


@in_a_lease()
async def test_each_task_is_told_anew_of_a_site_that_cannot_be_reached(rig):
    for task in ("second", "third"):
        assert rig.guard.task.unreachable.latest is None
        rig.guard.task.unreachable.note(("shop.test", 443), "No way.")
        assert rig.guard.warnings.take() == [rig.guard.task.unreachable.latest] == ["No way."]
        await switcher(rig).go_to(task)


@in_a_lease()
async def test_a_late_answer_vouches_for_no_step_of_the_next_task(rig):
    async with rig.step(PAY):
        late = await rig.send("/chart")
        await rig.answer(await rig.send("/save"))
    await switcher(rig).go_to("next")
    order = Write(method="POST", url="/checkout", risk=Risk.SENSITIVE, why="", steps=(PAY.name,))
    rig.guard.task.note_unsent(order, "It was refused.")
    await rig.answer(late)

    assert rig.guard.task.end_step(PAY.name, sensitive=True, confirmed=None) == "It was refused."
