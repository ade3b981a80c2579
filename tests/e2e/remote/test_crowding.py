"""Requests that wait, perhaps for hours, keep no other from its profile."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from profilelease.client import threads
from profilelease.core.access import Role
from profilelease.core.leasing import leases as rules
from profilelease.core.leasing import progress
from profilelease.core.records import StoredCheckpoint
from profilelease.protocol.errors import Busy
from profilelease.protocol.options import Acquire, LeaseOptions
from profilelease.server.leases import registry
from profilelease.services import access_tokens
from tests.support.product import histories
from tests.support.waiting import until


@pytest.fixture
def run(quick_browser):
    with ThreadPoolExecutor(1) as thread:  # Playwright may have left a loop running on this one
        yield lambda scene: thread.submit(asyncio.run, scene).result()


def test_waiters_for_a_resting_profile_block_no_free_one(fleet, new_profile, run, monkeypatch):
    for bound, value in {"MAX_WAITING_GUARDS": 1, "MAX_REQUESTS": 2}.items():
        monkeypatch.setattr(registry, bound, value)
    resting, free = new_profile(), new_profile()
    token = histories.grant(fleet, resting, "earlier")
    histories.apply(fleet, resting, token, rules.rest, 3600, "the site said so")
    histories.apply(fleet, resting, token, rules.withdraw, "")
    owner = access_tokens.by_secret(fleet, access_tokens.create(fleet, "w", Role.WORKER, [resting, free]))

    async def scene():
        leases = registry.RemoteLeases(fleet)

        def ask(name, wait):
            return asyncio.create_task(leases.begin(owner, Acquire(LeaseOptions(name, wait=wait)), None))

        try:
            blocker = ask(resting, None)
            await asyncio.to_thread(until, lambda: fleet.store.column("SELECT id FROM waiters"))
            held = await ask(free, 0)
            second = ask(free, None)  # it has no place in the store's line either
            with pytest.raises(Busy, match="rests until"):
                await ask(resting, None)  # too many wait, so it is only tried
            held.end(None)
            assert (await asyncio.wait_for(second, 100)).local.profile == free
            assert not blocker.done()
        finally:
            await leases.drain(0, lambda: False)
            await asyncio.gather(blocker, return_exceptions=True)

    run(scene())


def test_nor_does_a_pools_task_that_must_resume_on_a_resting_member(fleet, new_profile, run, monkeypatch):
    monkeypatch.setattr(threads, "MAX_WAITING_GUARDS", 1)
    resting, free = new_profile(tags=["pool"]), new_profile(tags=["pool"])
    token = histories.grant(fleet, resting, "begun", outsider=True)
    histories.apply(fleet, resting, token, progress.checkpoint, StoredCheckpoint("cart"))
    histories.apply(fleet, resting, token, rules.rest, 3600, "the site said so")
    histories.crash(fleet, resting, token)
    owner = access_tokens.by_secret(fleet, access_tokens.create(fleet, "w", Role.WORKER, [], ["pool"]))

    async def scene():
        leases = registry.RemoteLeases(fleet)

        def ask(task):
            asked = Acquire(LeaseOptions(tag="pool", task=task, wait=None))
            return asyncio.create_task(leases.begin(owner, asked, None))

        blocker = ask("begun")
        try:
            assert (await asyncio.wait_for(ask(None), 100)).local.profile == free
            assert not blocker.done()
        finally:
            await leases.drain(0, lambda: False)
            await asyncio.gather(blocker, return_exceptions=True)

    run(scene())
