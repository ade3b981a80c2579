import os
import socket
import struct
import uuid

import pytest

from profilelease.host import peers
from profilelease.host.peers import is_own_user
from tests.support.systems.other_user import connect_as_stranger


@pytest.fixture(params=[socket.AF_INET, socket.AF_INET6, socket.AF_UNIX], ids=lambda family: family.name)
def listener(request):
    addresses = {socket.AF_INET: ("127.0.0.1", 0), socket.AF_INET6: ("::1", 0)}
    with socket.socket(request.param) as listener:
        listener.bind(addresses.get(request.param, f"\0{uuid.uuid4()}"))
        listener.listen()
        yield listener


tcp_only = pytest.mark.parametrize("listener", [socket.AF_INET, socket.AF_INET6], indirect=True)


def connect(listener):
    sock = socket.socket(listener.family)
    sock.connect(listener.getsockname())
    return sock


def test_our_own_user_is_accepted(listener):
    with connect(listener), listener.accept()[0] as accepted:
        assert is_own_user(accepted)


def test_another_user_is_refused(listener):
    with connect_as_stranger(listener.family, listener.getsockname()), listener.accept()[0] as accepted:
        assert not is_own_user(accepted)


@tcp_only
@pytest.mark.parametrize("reset", [False, True])
def test_a_peer_that_has_closed_is_refused_though_it_shows_as_root(listener, reset):
    with connect(listener) as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    with listener.accept()[0] as accepted:
        assert not is_own_user(accepted)


@pytest.mark.parametrize("listener", [socket.AF_INET], indirect=True)
def test_another_user_cannot_hide_behind_a_mapped_address(listener):
    address = ("::ffff:127.0.0.1", listener.getsockname()[1])
    with connect_as_stranger(socket.AF_INET6, address), listener.accept()[0] as accepted:
        assert not is_own_user(accepted)


@tcp_only
@pytest.mark.parametrize("look_up", [peers._uid_from_sock_diag, peers._uid_from_proc])
def test_each_source_finds_the_owner_of_a_live_peer_only(listener, look_up):
    with connect(listener) as peer, listener.accept()[0] as accepted:
        ends = peers._address(*accepted.getpeername()[:2]), peers._address(*accepted.getsockname()[:2])
        assert look_up(*ends) == os.geteuid()
        assert look_up(ends[1], (ends[0][0], 1)) is None  # only the listener has that port
        peer.close()
        assert look_up(*ends) is None
