"""A server as docs/guides/server.md sets it up, and a worker's machine that can reach nothing else."""

import contextlib
import os
from pathlib import Path

import psutil

from tests.proof.apps import caddy
from tests.support.needs import ROOT, need
from tests.support.network.loopback import free_port
from tests.support.serving.servers import Server
from tests.support.systems.hosts import Host

CADDYFILE = ROOT / "examples/server/Caddyfile"


class HttpsServer:
    """`serve` behind Caddy, at `url`, with the environment's settings."""

    def __init__(self, folder, *arguments):
        need("caddy")
        self.port, self._upstream_port = free_port(), free_port()
        self.url = f"https://localhost:{self.port}"
        self.authority = folder / caddy.AUTHORITY
        self._folder = folder
        self._arguments = ["--url", self.url, "--port", str(self._upstream_port), *arguments]
        self._server, self._caddy = contextlib.ExitStack(), contextlib.ExitStack()
        self._secrets = ["/api/v1/leases/"]  # a lease's id follows

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self._server)
            stack.push(self._caddy)
            self._start_server()
            self._start_caddy()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def settings(self, *profiles, tags=()):
        """All that a worker is given. The last two are needed only because no public authority signs `localhost`."""
        self._secrets.append(token := self.server.worker_token(*profiles, tags=tags))
        return {
            "PROFILELEASE_SERVER": self.url,
            "PROFILELEASE_ACCESS_TOKEN": token,
            "SSL_CERT_FILE": str(self.authority),
            "NODE_EXTRA_CA_CERTS": str(self.authority),
        }

    @contextlib.contextmanager
    def killed(self):
        """`serve` is dead while the block lasts, and Caddy answers 502."""
        self.server.kill()
        self._server.close()
        try:
            yield
        finally:
            self._start_server()

    @contextlib.contextmanager
    def without_caddy(self):
        """It is stopped as `systemctl restart` does it."""
        self.caddy.terminate()
        self.caddy.wait(60)
        self._caddy.close()
        try:
            yield
        finally:
            self._start_caddy()

    def caddys_log(self):
        return (self._folder / "caddy.log").read_text()

    def _start_server(self):
        self.server = self._server.enter_context(Server(*self._arguments))

    def _start_caddy(self):
        settings = {"DOMAIN": f"localhost:{self.port}", "UPSTREAM": f"127.0.0.1:{self._upstream_port}"}
        self._caddy.callback(self._assert_no_secret_is_logged)
        self.caddy = self._caddy.enter_context(caddy.running(self._folder, self.url, CADDYFILE, **settings))

    def _assert_no_secret_is_logged(self):
        assert [secret for secret in self._secrets if secret in self.caddys_log()] == []


class Laptop(Host):
    """It reaches the servers' HTTPS ports, and neither the store nor any site."""

    def __init__(self, *servers):
        super().__init__("laptop", [server.port for server in servers])

    @property
    def prefix(self):
        """It inherits none of the test's settings."""
        unset = (f"--unset={name}" for name in os.environ if name.startswith("PROFILELEASE_"))
        return ["env", *unset, *super().prefix]

    def connections(self):
        """The ports that its open connections to the servers come from, for `cut_off`."""
        table = Path(f"/proc/{self._init}/net/tcp").read_text().splitlines()[1:]
        ends = ([int(end.partition(":")[2], 16) for end in line.split()[1:3]] for line in table)
        return {here for here, there in ends if there in self._ports}

    def kill_programs(self):
        self.freeze()  # so that none lives to see another die
        for pid in self.pids():
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
        self.wake()
