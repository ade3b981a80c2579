"""What the gate says of a write's way to its site."""

import socket

import pytest
import socks as pysocks

from profilelease.guard.gate.resends import Transit, WritesInFlight
from tests.support.product.gates import RunningGate

SITE = ("shop.test", 443)


def attempt(writes, *, reached, site=SITE):
    with writes.connection(site) as carrier:
        carrier.reached = reached


def opened(*names, protect=False):
    writes = WritesInFlight()
    for name in names:
        writes.add(name, *SITE, protect=protect)
    return writes


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_write_to_a_site_that_refuses_was_not_sent_unless_the_site_came_back(comes_back):
    with socket.socket() as site, RunningGate() as running:
        site.bind(("127.0.0.1", 0))
        running.call(running.gate.open_write, "w", *site.getsockname(), protect=False)
        with pytest.raises(pysocks.ProxyError):
            running.connect(*site.getsockname())
        if comes_back:
            site.listen()
            running.connect(*site.getsockname()).close()
            site.accept()[0].close()
            running.turn()
        passage = running.call(running.gate.close_write, "w")
    assert passage is (Transit.UNKNOWN if comes_back else Transit.NOT_SENT)


def test_a_connection_that_the_site_had_ended_carried_nothing_however_late_the_browser_lets_go():
    with socket.create_server(("127.0.0.1", 0)) as site, RunningGate() as running:
        address = site.getsockname()
        with running.connect(*address) as idle:
            site.accept()[0].close()
            site.close()
            assert idle.recv(1) == b""
            running.call(running.gate.open_write, "w", *address, protect=False)
            with pytest.raises(pysocks.ProxyError):
                running.connect(*address)
            assert running.call(running.gate.close_write, "w") is Transit.NOT_SENT


def test_a_write_that_the_browser_has_not_tried_yet_can_still_leave():
    writes = opened("earlier")
    attempt(writes, reached=False)
    writes.add("w", *SITE, protect=False)
    attempt(writes, reached=False, site=("shop.test", 80))
    assert [writes.remove(name) for name in ("w", "earlier")] == [Transit.UNKNOWN, Transit.NOT_SENT]


@pytest.mark.parametrize("reached", [False, True])
def test_a_connection_that_is_open_or_being_made_can_still_carry_it(reached):
    writes = WritesInFlight()
    with writes.connection(SITE) as carrier:
        carrier.reached = reached
        writes.add("w", *SITE, protect=False)
        attempt(writes, reached=False)
        assert writes.remove("w") is Transit.UNKNOWN


def test_a_tunnel_counts_only_for_the_writes_that_were_open_while_it_was():
    writes = opened("during")
    attempt(writes, reached=True)
    writes.add("after", *SITE, protect=False)
    attempt(writes, reached=False)
    assert [writes.remove(name) for name in ("during", "after")] == [Transit.UNKNOWN, Transit.NOT_SENT]


def test_only_protected_writes_that_the_tunnel_may_have_carried_are_cut():
    writes = opened("carried", protect=True)
    writes.add("ordinary", *SITE, protect=False)
    with writes.connection(SITE) as carrier:
        carrier.reached = True
        carrier.note_sent(b"POST")
        writes.add("later", *SITE, protect=True)
        carrier.spoiler()
    passages = [writes.remove(name) for name in ("carried", "ordinary", "later", "carried")]
    assert passages == [Transit.CUT, Transit.UNKNOWN, Transit.UNKNOWN, Transit.UNKNOWN]


def test_nothing_is_kept_of_a_site_without_connections_or_writes():
    writes = opened("a", "b", protect=True)
    attempt(writes, reached=True)
    writes.remove("a"), writes.remove("b")
    attempt(writes, reached=False, site=("other.test", 80))
    assert vars(writes) == vars(WritesInFlight()) | {"latest": 2}
