"""What the applications share: how one is put behind Caddy, and the shape of its two jobs."""

import contextlib
import re
import sqlite3
from pathlib import Path

from tests.proof.apps.caddy import caddy
from tests.proof.apps.relay import Relay
from tests.proof.apps.wall import Wall
from tests.support.network.loopback import free_port

INSTALLED = Path(__file__).parents[3] / ".tools/apps"
PASSWORD = "only-on-loopback-7"
WITHIN_S = 1  # for which `once` looks; these sites show an effect at once


class Application:
    """A subclass has a side for the server (`serve`, `times_done`) and one for the browser (the rest).

    The browser's side needs no running state, so a worker makes an instance of its own.
    """

    name: str
    idle_pages: tuple[str, ...]  # for `rules learn`
    action: bytes  # what tells the writing job's action from other requests
    over_websocket = False  # the action is a frame
    press_again = None  # a method, if the action's button is still there after a failure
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
            caddy(folder, self.url, (self.wall or self.relay).port) as self.unreachable,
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
        def act():
            self.act(page, ref)
            if not (guided or self.went_through(page, ref)):
                raise RuntimeError(f"The site does not show {ref}.")

        self.write(lease, page, ref, guided, act)

    def write(self, lease, page, ref, guided, act):
        """A `guided` job is the README's worker. The other has a checkpoint, and a step alone."""

        def prepare():
            self.prepare(page, ref, repeatable=True)
            self.fill_in(page, ref)

        if guided:
            lease.once(
                "act", act, check=lambda: self.went_through(page, ref), prepare=prepare, within=WITHIN_S
            )
            return
        if lease.resume is None:
            with lease.step("prepare"):
                self.prepare(page, ref, repeatable=False)
            lease.checkpoint("prepared")
        if not lease.finished("act"):
            self.fill_in(page, ref)
            with lease.step("act", sensitive=True):
                act()

    def act(self, page, ref):
        self.press(page)
        self.wait_for_confirmation(page, ref)

    def reload_and_press(self, page, ref):
        page.goto("about:blank")
        self.fill_in(page, ref)
        self.press(page)
