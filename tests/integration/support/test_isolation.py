import os
import socket

import pytest

from tests.support.systems.isolation import interfaces_up


@pytest.mark.skipif(os.environ.get("TESTS_MAY_REACH_NETWORK") == "1", reason="isolation is turned off")
def test_loopback_works_and_is_the_only_network():
    assert interfaces_up() == {"lo"}
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


def test_the_home_is_the_only_setting(home):
    settings = {name: value for name, value in os.environ.items() if name.startswith("PROFILELEASE_")}
    assert settings == {"PROFILELEASE_HOME": str(home)}
