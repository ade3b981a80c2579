"""A real `profilelease serve` with workers' tokens, a network to it that fails, and a bare CDP client."""

import contextlib
import os
import threading
from urllib.parse import urlencode, urlsplit

from websockets.sync.client import connect

from profilelease.core.access import Role
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from tests.support.clients.tools import Cdp
from tests.support.network.forwarders import Forwarder, _end
from tests.support.serving.console import Console


class Server(Console):
    """Its leases may reach loopback, where the tests' sites are, unless `allow_private` is false."""

    may_be_forked = False  # tests kill it, and look at its children and its memory

    def __init__(self, *arguments, allow_private=True):
        # Tests leave leases behind, and a later --drain overrides this one.
        super().__init__("--drain", "0", *arguments, *["--allow-private"] * allow_private)
        self.secrets = []
        self.killed = False

    def __exit__(self, *_):
        errors = self.errors()
        with contextlib.suppress(AssertionError) if self.killed else contextlib.nullcontext():
            super().__exit__()
        assert not [secret for secret in self.secrets if secret in errors]

    @property
    def port(self):
        return urlsplit(self.url).port

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    def worker_token(self, *profiles, tags=(), name=None):
        with Fleet(self._settings) as fleet:
            self.secrets.append(
                access_tokens.create(fleet, name or os.urandom(4).hex(), Role.WORKER, profiles, tags)
            )
        return self.secrets[-1]

    def api(self, token):
        client = self.client()
        client.headers["Authorization"] = f"Bearer {token}"
        return client

    def connect_url(self, **query):
        return f"ws://127.0.0.1:{self.port}/connect?{urlencode(query)}"


class Network(Forwarder):
    """`with Network(server) as network:` is the way from a worker to the server, at `network.url`."""

    def __init__(self, server):
        super().__init__(server.port)
        self.url = f"http://127.0.0.1:{self.port}"
        self._passing = threading.Event()
        self._passing.set()

    def reset(self):
        """Break every connection, as a proxy's restart does."""
        _end(*list(self._sockets))

    @contextlib.contextmanager
    def stalled(self):
        """Nothing reaches the server, and no connection breaks."""
        self._passing.clear()
        try:
            yield
        finally:
            self._passing.set()

    def _note(self, data, doomed):
        self._passing.wait()
        super()._note(data, doomed)


class Tool(Cdp):
    """A CDP client that has nothing but a URL."""

    def __init__(self, url, **options):
        self._opened = contextlib.ExitStack()
        options = {"open_timeout": 100, "close_timeout": 1, "max_size": None, "ping_interval": None} | options
        super().__init__(self._opened.enter_context(connect(url, **options)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._opened.close()

    def call(self, method, **params):
        """The result, or the error's message."""
        reply = self.send(method, **params)
        return reply["error"]["message"] if "error" in reply else reply["result"]
