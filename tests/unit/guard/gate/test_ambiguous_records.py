"""A TLS 1.3 record that is either a small answer or an ending. Bare sockets play each order of events."""

import contextlib
import select
import socket
import struct
from types import SimpleNamespace

import pytest

from profilelease.guard.gate import resends, tunnel
from profilelease.guard.gate.resends import Transit
from tests.support.product.gates import TIMEOUT_S, RunningGate, read_all, tunnel_to

HELLO, DOUBTFUL = b"\x16", b"\x17\x03\x03\x00\x13" + bytes(19)


@pytest.fixture
def tunnels(monkeypatch):
    """The record has reached the browser's end of one tunnel, while a write is open. `other` is idle."""
    for module, name in [(tunnel, "ANSWER_WAIT_S"), (resends, "RESEND_WITHIN_S")]:
        monkeypatch.setattr(module, name, TIMEOUT_S)
    with (
        socket.create_server(("127.0.0.1", 0)) as site,
        RunningGate() as running,
        contextlib.ExitStack() as stack,
    ):
        (client, served), (other, other_served) = (
            stack.enter_context(tunnel_to(site, running)) for _ in range(2)
        )
        other.sendall(HELLO)
        assert other_served.recv(9) == HELLO
        running.call(running.gate.open_write, "w", *site.getsockname(), protect=True)
        client.sendall(HELLO)
        assert served.recv(9) == HELLO
        served.sendall(DOUBTFUL)
        with client.makefile("rb") as stream:
            assert stream.read(len(DOUBTFUL)) == DOUBTFUL
        yield SimpleNamespace(**locals())


def next_request_arrives(tunnels):
    tunnels.other.sendall(b"POST")
    return tunnels.other_served.recv(9) == b"POST"


def test_a_resend_is_refused_even_if_the_gate_reads_it_before_the_close(tunnels):
    def while_the_gate_is_busy():
        tunnels.other.sendall(b"POST")
        tunnels.client.close()

    tunnels.running.call(while_the_gate_is_busy)
    assert tunnels.other_served.recv(9) == b""
    assert read_all(tunnels.other).startswith(b"\xff\xff")
    assert tunnels.running.call(tunnels.running.gate.close_write, "w") is Transit.CUT


def test_nothing_is_refused_while_the_browser_keeps_the_tunnel(tunnels):
    assert next_request_arrives(tunnels)


def test_nor_once_the_write_has_its_outcome(tunnels):
    tunnels.client.close()
    assert tunnels.served.recv(9) == b""
    tunnels.running.call(tunnels.running.gate.close_write, "w")
    assert next_request_arrives(tunnels)


def test_nor_for_longer_than_a_resend_takes(tunnels, monkeypatch):
    monkeypatch.setattr(resends, "RESEND_WITHIN_S", 0)
    tunnels.client.close()
    assert tunnels.served.recv(9) == b""
    assert next_request_arrives(tunnels)


def test_nor_if_the_browser_threw_the_tunnel_away_unread(tunnels):
    tunnels.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    tunnels.client.close()
    assert next_request_arrives(tunnels)


def test_nor_if_the_site_has_said_more(tunnels):
    tunnels.served.sendall(b"\x17")
    assert tunnels.client.recv(9) == b"\x17"
    tunnels.client.close()
    assert next_request_arrives(tunnels)


@pytest.mark.parametrize(("crossing_s", "arrives"), [(0, True), (TIMEOUT_S, False)])
def test_a_later_request_on_the_tunnel_clears_it_but_one_that_crossed_the_record_does_not(
    tunnels, monkeypatch, crossing_s, arrives
):
    monkeypatch.setattr(tunnel, "CROSSING_S", crossing_s)
    tunnels.client.sendall(b"GET")
    assert tunnels.served.recv(9) == b"GET"
    tunnels.running.turn()
    tunnels.client.close()
    assert next_request_arrives(tunnels) == arrives


def test_a_late_close_from_the_site_does_not_hide_the_browsers(tunnels):
    tunnels.served.shutdown(socket.SHUT_WR)
    tunnels.running.turn()
    assert not select.select([tunnels.client], [], [], 0)[0]
    tunnels.client.close()
    assert not next_request_arrives(tunnels)
