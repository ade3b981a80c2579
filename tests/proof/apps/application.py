"""What the applications share: how one is put behind Caddy, and the shape of its two jobs."""

import contextlib
import re
import sqlite3
from pathlib import Path

from tests.proof.apps.caddy import caddy
from tests.proof.apps.processes import free_port
from tests.proof.apps.relay import Relay
from tests.proof.apps.wall import Wall

INSTALLED = Path(__file__).parents[3] / ".tools/apps"
PASSWORD = "only-on-loopback-7"


class Application:
    """A subclass has a side for the server (`serve`, `times_done`) and one for the browser (the rest).

    The browser's side needs no running state, so a worker makes an instance of its own.
    """

    name: str
    idle_pages: tuple[str, ...]  # for `rules learn`
    action: bytes  # what tells the writing job's action from other requests
    # Both are matched against "METHOD url-or-pattern operation".
    harmless = "(?!)"  # what somebody who knows the application would agree to excuse
    preparation = "(?!)"  # the real writes of `prepare`
    # For the unattended run, which also needs `add_users` and `end_login`.
    private_page: str | None = None
    logged_in: str
    login_page: str
    session_cookie: str  # the start of its name
    harmless_operations: tuple[tuple[str, str], ...] = ()  # the pattern and the operation of each rule

    @contextlib.contextmanager
    def running(self, folder, wary=False):
        """Start from an empty database. Browsers need `folder` as their HOME. A `wary` one has a `wall`."""
        self.folder, self.port = folder, free_port()
        self.url = f"https://{self.name}.localhost:{free_port()}"
        with (
            self.serve(),
            Relay(self.port, self.is_action) as self.relay,
            Wall(self.relay.port, self) if wary else contextlib.nullcontext() as self.wall,
            caddy(folder, self.url, (self.wall or self.relay).port),
        ):
            yield self

    def is_action(self, data):
        return self.action in data

    def is_harmless(self, method, url, operation):
        return bool(re.fullmatch(self.harmless, f"{method} {url} {operation or '-'}".removesuffix(" -")))

    def is_preparation(self, method, url):
        return bool(re.fullmatch(self.preparation, f"{method} {url}"))

    def undo_preparation(self):
        """What a person does before telling a task to start over."""

    def ask_sqlite(self, name, query, *values):
        with contextlib.closing(sqlite3.connect(self.folder / name, timeout=60)) as database, database:
            return database.execute(query, values).fetchall()

    def reading_job(self, lease, page, ref, guided):
        with lease.step("read", repeatable=guided):
            self.read(page)

    def writing_job(self, lease, page, ref, guided):
        """The README's worker. A `guided` one also checks for itself, and its preparation can be repeated."""
        if guided and lease.doubt:
            lease.resolve(went_through=self.went_through(page, ref), note=f"looked for {ref}")
        if lease.resume is None:
            with lease.step("prepare", repeatable=guided):
                self.prepare(page, ref, repeatable=guided)
            lease.checkpoint("prepared")
        if not lease.finished("act"):
            self.fill_in(page, ref)
            with lease.step("act", sensitive=True):
                self.act(page, ref)
                if not self.went_through(page, ref):
                    raise RuntimeError(f"The site does not show {ref}.")
