"""What the server's image relies on, tried without a container. `make container` builds and runs the image."""

import resource
import subprocess

import psutil
import pytest

from tests.support.clients.tools import EXAMPLES, finish, started
from tests.support.network.loopback import free_port
from tests.support.product.commands import PROFILELEASE
from tests.support.serving.servers import Server


def test_it_is_healthy_only_once_a_browser_has_started_and_while_it_answers(quick_browser, tmp_path):
    def check():
        return finish("sh", EXAMPLES / "server/healthy.sh", server.port, tmp_path / "proof")

    script = (
        '#!/bin/sh\n[ "$1" = --version ] && echo Chromium 156.0.1.1 || { echo no libnss3.so >&2; exit 1; }'
    )
    (broken := tmp_path / "chromium").write_text(script)
    broken.chmod(0o755)
    with Server() as server:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PROFILELEASE_BROWSER", str(broken))
            code, output = check()
        assert (code, "no libnss3.so" in output) == (1, True), output
        assert check()[0] == 0
        assert check() == (0, "")  # it starts no more browsers
    assert check()[0] == 1


@pytest.mark.parametrize(("hard", "told"), [(2000, "takes 500 connections"), (5000, "The console is at")])
def test_the_server_takes_the_descriptors_that_its_connections_need(hard, told):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))

    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < hard:
        pytest.skip(f"This machine allows fewer than {hard} open files.")
    command = [*PROFILELEASE, "serve", "--port", free_port()]
    with started(*command, preexec_fn=limit, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        assert told in server.stdout.readline()
        assert psutil.Process(server.pid).rlimit(resource.RLIMIT_NOFILE)[0] == min(hard, 4 * 1064)
