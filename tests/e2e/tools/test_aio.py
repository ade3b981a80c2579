import asyncio
import inspect
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import profilelease
from profilelease import aio
from profilelease.client.threads import MAX_WAITING_GUARDS
from tests.support.clients.tools import add
from tests.support.product.commands import cli, report
from tests.support.tiers import BASIC


@pytest.fixture(autouse=True)
def _profile():
    add()


def guards():
    return [child for child in psutil.Process().children() if "guard.main" in " ".join(child.cmdline())]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def take(**options):
    async with aio.acquire("shop-1", **options) as lease:
        return lease.token


@BASIC
def test_the_same_arguments_and_marks_as_the_blocking_client():
    assert inspect.signature(aio.acquire).parameters == inspect.signature(profilelease.acquire).parameters
    assert {n for n in dir(aio.Lease) if n[0] != "_"} == {n for n in dir(profilelease.Lease) if n[0] != "_"}

    async def attempt(fail):
        async with aio.acquire("shop-1", task="t") as lease:
            if fail:
                async with lease.step("pay", sensitive=True):
                    assert not await lease.finished("pay")
                await lease.checkpoint("paid", {"n": 1})
                raise KeyError
            assert (lease.attempt, lease.resume) == (2, ("paid", {"n": 1}))
            assert await lease.finished("pay")
            with pytest.raises(profilelease.StepAlreadyDone):
                async with lease.step("pay", sensitive=True):
                    pytest.fail("it ran twice")
            await lease.check()
            await lease.flag("logged out")
        with pytest.raises(profilelease.LeaseLost):
            await lease.check()

    with pytest.raises(KeyError, match="resume_pending"):
        asyncio.run(attempt(fail=True))
    asyncio.run(attempt(fail=False))
    assert "logged out" in report("show", "shop-1")["incident"]["reason"]
    with pytest.raises(profilelease.InvalidInput, match="wait"):
        asyncio.run(take(wait="soon"))


@BASIC
def test_cancelling_inside_a_step_waits_for_the_decision_however_often_it_is_repeated():
    async def main():
        paying = asyncio.Event()

        async def work():
            async with aio.acquire("shop-1", task="t") as lease, lease.step("pay", sensitive=True):
                paying.set()
                await asyncio.Future()

        worker = asyncio.create_task(work())
        await paying.wait()
        await until(lambda: not worker.cancel())
        assert worker.cancelled()
        assert not guards()

    asyncio.run(main())
    shown = report("show", "shop-1")
    assert (shown["state"], shown["incident"]["cause"]) == ("manual_review", "task_failed")


def test_hundreds_wait_with_a_few_guards_and_the_cancelled_give_up_their_places():
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await take(task="finished")
        async with aio.acquire("shop-1") as lease:
            waiting = [asyncio.create_task(take(wait=None)) for _ in range(500)]
            await until(lambda: len(guards()) > MAX_WAITING_GUARDS)
            await lease.check()
            assert await asyncio.to_thread(threading.active_count) < 20
            with pytest.raises(profilelease.AlreadyDone):
                await take(task="finished", wait=None)
            with pytest.raises(profilelease.Busy):
                await take(wait=0.1)
            assert len(guards()) == 1 + MAX_WAITING_GUARDS

            kept = waiting[300:303]
            cancelled = [task for task in waiting if task not in kept and task.cancel()]
            await asyncio.wait(cancelled)
            assert sum(task.cancelled() for task in waiting) == 497
        assert sorted(await asyncio.gather(*kept)) == [lease.token + n for n in (1, 2, 3)]

    asyncio.run(main())
    assert report("show", "shop-1")["incident"] is None


def test_the_loop_runs_while_the_guard_does_not_answer():
    async def main():
        async with aio.acquire("shop-1") as lease:
            (guard,) = guards()
            os.kill(guard.pid, signal.SIGSTOP)
            asyncio.get_running_loop().call_later(0.2, os.kill, guard.pid, signal.SIGCONT)
            await lease.checkpoint("only the loop can wake the guard")

    asyncio.run(main())


def test_a_step_that_is_cancelled_as_it_begins_is_left_unfinished():
    async def pay(lease):
        async with lease.step("pay", sensitive=True):
            pytest.fail("the body ran")

    async def main():
        async with aio.acquire("shop-1") as lease:
            paying = asyncio.create_task(pay(lease))
            await asyncio.sleep(0)
            paying.cancel()
            await asyncio.wait([paying])
            assert paying.cancelled()
            with pytest.raises(profilelease.NeedsReview):
                await pay(lease)

    with pytest.raises(profilelease.NeedsReview, match="not recorded as done"):
        asyncio.run(main())


def test_current_under_run():
    program = """
import asyncio, profilelease.aio
async def main():
    lease = await profilelease.aio.current()
    async with lease.step("look"):
        pass
    print(lease.task, await lease.finished("look"))
asyncio.run(main())
"""
    assert cli("run", "shop-1", "--task", "t", "--", sys.executable, "-c", program).stdout == "t True\n"
