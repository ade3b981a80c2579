"""Background work that fails ends the lease. The supervisor is real, and so are its store and its sockets."""

import asyncio
import contextlib
import socket
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from profilelease.core.leasing import progress
from profilelease.core.records import Status
from profilelease.core.states import Cause
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser import lifecycle
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.control.calls import Calls
from profilelease.guard.life.shutdown import Shutdown
from profilelease.guard.life.supervisor import Supervisor
from profilelease.guard.lifetime import Lifetime
from profilelease.guard.writes.activity import Activity
from profilelease.protocol.errors import LeaseLost
from tests.proof.generated import in_process
from tests.proof.generated.choices import Case
from tests.proof.generated.in_process import guard as played
from tests.unit.guard.writes.test_recorder import REFUSED, in_a_lease

TIMEOUT_S = 30


def fault(*_):
    raise ZeroDivisionError


async def fault_later(*_):
    fault()


async def first_bytes_from(gate_port):
    reader, writer = await asyncio.open_connection("127.0.0.1", gate_port)
    with contextlib.closing(writer):
        writer.write(b"\x05\x01\x00")  # the greeting of SOCKS5
        return await reader.read(2)


@in_a_lease()
async def test_a_duty_that_fails_ends_the_lease_and_shuts_the_gate(rig):
    addresses, (ours, theirs) = Addresses(rig.holder.fleet.home), socket.socketpair()
    guard = Supervisor(rig.holder, addresses, SimpleNamespace(socket=ours), Mock(), None, [])
    with ours, theirs, addresses.relay:
        ending = await asyncio.wait_for(guard.serve(on_tick=fault), TIMEOUT_S)
        with pytest.raises(ConnectionResetError):
            await asyncio.wait_for(first_bytes_from(addresses.unwatched_port), TIMEOUT_S)
        await guard._guard.gate.close()

    assert ending.cause is Cause.GUARD_CRASHED
    assert "ZeroDivisionError" in ending.detail


def test_a_browser_whose_follower_fails_places_no_order(monkeypatch):
    trials, run = [], in_process._InProcess.run
    monkeypatch.setattr(in_process._InProcess, "run", lambda trial: trials.append(trial) or run(trial))
    monkeypatch.setattr(
        played, "_STAND_INS", [*played._STAND_INS, (lifecycle, "network_service_died", fault_later)]
    )
    with pytest.raises(ZeroDivisionError):  # whatever the guard logs is raised in the end
        in_process.run(Case())

    assert trials[0].site.orders == []


@in_a_lease()
async def test_a_write_that_is_lost_to_a_fault_ends_the_lease(rig):
    with patch.object(progress, "request", fault):
        await rig.send("/checkout", REFUSED)

    assert (await asyncio.wait_for(rig.guard.lifetime.ending(), TIMEOUT_S)).cause is Cause.GUARD_CRASHED


@in_a_lease()
async def test_a_fault_after_the_workers_last_word_keeps_its_task_from_being_done(rig):
    lifetime = rig.guard.lifetime
    lifetime.end_normally()
    await asyncio.wait([lifetime.start_duty(fault_later())])
    browser = Browser(rig.guard, SimpleNamespace(build=None), rig.recorder, None, None, None)

    assert (await Shutdown(rig.guard, browser, None).close()).cause is Cause.GUARD_CRASHED
    assert rig.store.task("order-1").status is not Status.DONE
    assert not rig.guard.gate.serves_browser


def test_a_message_of_the_browser_that_cannot_be_handled_ends_the_lease(monkeypatch):
    causes, cut_short = [], Lifetime.cut_short
    monkeypatch.setattr(Lifetime, "cut_short", lambda *args: causes.append(args[1]) or cut_short(*args))
    monkeypatch.setattr(Activity, "target_seen", fault)
    with pytest.raises(ZeroDivisionError):
        in_process.run(Case())

    assert causes[:1] == [Cause.GUARD_CRASHED]


@in_a_lease()
async def test_a_mark_that_meets_a_fault_is_answered_and_ends_the_lease(rig):
    marks = Calls(rig.guard, None, Mock(), Mock(), None, Mock())
    with patch.object(progress, "flag", fault), pytest.raises(LeaseLost):
        await marks.mark("flag", {"reason": "The total is odd."}, lambda: True)

    assert (await asyncio.wait_for(rig.guard.lifetime.ending(), TIMEOUT_S)).cause is Cause.GUARD_CRASHED
