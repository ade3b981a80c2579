"""A real `profilelease serve` on loopback, with the environment's settings."""

import os
import subprocess
import tempfile

import httpx

from profilelease.core.access import Role
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from profilelease.settings import Settings
from tests.support.needs import need
from tests.support.product.commands import PROFILELEASE, command_for


class Console:
    """`with Console() as console:` gives `url`, and clients with a token or a cookie."""

    may_be_forked = True

    def __init__(self, *arguments):
        self._arguments = arguments
        self._settings = Settings.from_environment()
        self._clients = []
        self._tokens = {}

    def __enter__(self):
        self._errors = tempfile.TemporaryFile()
        arguments = ["serve", "--port", "0", *self._arguments]
        serve = command_for(arguments) if self.may_be_forked else [*PROFILELEASE, *arguments]
        command = [need("setpriv"), "--pdeathsig=TERM", *serve]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._errors, text=True)
        first_line = self.process.stdout.readline()
        assert first_line, self.errors()
        self.url = first_line.split()[-1]
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.terminate()
        try:
            code = self.process.wait(100)
        finally:
            self.process.kill()
            self.process.stdout.close()
            errors = self.errors()
            self._errors.close()
        assert "Traceback" not in errors, errors
        assert code == 0, errors

    def errors(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode()

    def token(self, role, name=None):
        if (name := name or f"a {role}") not in self._tokens:
            with Fleet(self._settings) as fleet:
                self._tokens[name] = access_tokens.create(fleet, name, Role(role))
        return self._tokens[name]

    def client(self, role=None, name=None):
        headers = {"Authorization": f"Bearer {self.token(role, name)}"} if role else {}
        # There is no TLS here, and loading the certificates would take longer than most tests.
        self._clients.append(httpx.Client(base_url=self.url, headers=headers, timeout=100, verify=False))
        return self._clients[-1]

    def signed_in(self, role, name=None):
        """A client with a cookie, that names its origin as a browser does."""
        client = self.client()
        client.headers["Origin"] = self.url
        assert client.post("/login", data={"token": self.token(role, name)}).status_code == 303
        return client
