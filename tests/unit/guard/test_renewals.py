"""A guard's lease is renewed only while its worker is heard, and what a late renewal held up goes on."""

import asyncio
import socket
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from profilelease.core.leasing.phases import Phase
from profilelease.guard.addresses import Addresses
from profilelease.guard.life.phases import Phases
from profilelease.guard.life.supervisor import Supervisor
from profilelease.guard.watchdog import Deadline
from profilelease.host import process
from profilelease.protocol import calls
from tests.unit.guard.writes.test_recorder import in_a_lease

TIMEOUT_S = 30


@pytest.mark.parametrize("phase", Phase)
def test_a_silent_worker_stops_renewals_only_while_it_works(phase):
    deadline, request = Deadline(), Mock(owner=Mock(worker=process.own_id()))
    guard = Phases(None, None, request, deadline)
    asyncio.run(guard._worker.report(calls.Presence(heard_s=10, absent=())))
    deadline.enter(phase)

    assert guard._wants_renewal(Mock(renewed_s=9))
    assert guard._wants_renewal(Mock(renewed_s=11)) == (phase is not Phase.WORKING)


@in_a_lease()
async def test_the_gate_looks_again_after_a_late_renewal_even_as_the_lease_closes(rig):
    addresses, (ours, theirs) = Addresses(rig.holder.fleet.home), socket.socketpair()
    guard = Supervisor(rig.holder, addresses, SimpleNamespace(socket=ours), Mock(), None, [])
    gate, renewals = guard._guard.gate, [False, True]
    rig.holder.heartbeat.trusted = lambda: renewals.pop(0)
    with ours, theirs, addresses.relay:
        await guard.serve(on_tick=guard.lifetime.end_normally)
        connection = SimpleNamespace(closed=False, from_browser=False, unwatched=None)
        await asyncio.wait_for(gate._clear(connection), TIMEOUT_S)
        await gate.close()

    assert not renewals
