"""Real workers that a test can lead to any point of a job, and hurt there.

    with Crew() as crew:
        worker = crew.worker()
        worker.acquire("shop-1", task="order-1")   # now it has `lease`
        worker.launch(shop, who="old")             # and Playwright's `context` and `page`
        worker.do("page.goto('/account')")
        worker.enter("lease.step('pay', sensitive=True)")
        kill(worker.id, *worker.browser_processes())
        ...
        crew.assert_nothing_left()

An exception in a worker leaves all its blocks, the lease too, and is raised here as `Raised`.
"""

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

import pytest

from profilelease.core.processes import Liveness
from profilelease.host import process, procfs
from profilelease.host.locks import FileLock
from profilelease.host.process import is_alive
from profilelease.services.context import Fleet
from profilelease.storage.replay_files import ReplayFiles
from tests.support.needs import need, need_root
from tests.support.product import stores
from tests.support.waiting import until

REPLY_S = 120
# For a profile whose requests are judged by `who`. Otherwise it adopts its first worker's, as its own User-Agent.
NOBODY = "Chromium"
_PROGRAM = [sys.executable, "-P", str(Path(__file__).with_name("worker_program.py"))]
_LAUNCH = """
context = playwright.chromium.launch_persistent_context(**lease.playwright_options, **options)
context.set_default_timeout(90_000)
page = context.pages[0]
"""


class Raised(Exception):
    """What a worker raised. It reads "Type: message", with the notes."""


class Worker:
    def __init__(self, crew, prefix=()):
        self._crew = crew
        self.process = subprocess.Popen(
            [*prefix, *_PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(crew.temporary)},
            start_new_session=True,
        )
        self.id = process.identify(self.process.pid)
        self.profile = self.token = self.guard = None
        self.reusable = not prefix
        self._depth = self._unanswered = 0
        self._replies = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def do(self, source, **values):
        """Run Python, with `values` as variables. An expression's value comes back."""
        self.send("do", source, **values)
        return self.reply()

    def enter(self, source, name="_", **values):
        """Begin `with source as name:`."""
        self.send("enter", source, name, **values)
        self.reply()
        self._depth += 1

    def leave(self):
        """End the innermost block normally."""
        self.send("leave")
        self.reply()
        self._depth -= 1

    def finish(self):
        """End every block normally, the lease's last."""
        while self._depth:
            self.leave()

    def fail(self):
        """Raise an exception, and return its text with the lease's note."""
        with pytest.raises(Raised, match="RuntimeError") as raised:
            self.do("raise RuntimeError('a bug in the job')")
        return str(raised.value)

    def acquire(self, profile=None, **options):
        """Acquire with the test's settings as they are now, so a worker may outlive a test."""
        settings = {name: value for name, value in os.environ.items() if name.startswith("PROFILELEASE_")}
        self.do("for name in [n for n in os.environ if n.startswith('PROFILELEASE_')]: del os.environ[name]")
        self.do("os.environ.update(settings)", settings=settings)
        self.enter("profilelease.acquire(profile, **options)", "lease", profile=profile, options=options)
        self.profile, self.token = self.do("lease.profile, lease.token")
        self.guard = _seen_from_here(stored(self.profile).lease.owner.guard)
        self._crew.guards.append(self.guard)
        return self

    def start_playwright(self):
        """Once for each worker."""
        self.do(
            "if 'playwright' not in globals():\n"
            "    from playwright.sync_api import sync_playwright\n"
            "    playwright = sync_playwright().start()"
        )
        return self

    def launch(self, shop, who="worker", **options):
        """The shop knows this browser's requests by `who`."""
        self.start_playwright()
        self.do(_LAUNCH, options={"base_url": shop.url, "user_agent": f"who/{who}", **options})
        return self

    def log_in(self, shop, profile, cookie="persistent", account="ann"):
        """A whole lease, in which the profile gets its login."""
        self.acquire(profile).launch(shop, "login")
        self.do("page.goto(url)", url=f"/login?account={account}&cookie={cookie}")
        self.finish()

    def evaluate(self, script):
        """Run JavaScript in the page."""
        return self.do("page.evaluate(script)", script=script)

    def account(self):
        """Who the shop says is logged in, or None. The visit rotates the cookie."""
        self.do("page.goto('/account')")
        return self.evaluate("window.account?.textContent")

    @property
    def browser(self):
        """The browser's main process."""
        return _seen_from_here(stored(self.profile).lease.browser)

    def browser_processes(self):
        return [each for each in session(self.guard) if each != self.guard]

    def all_processes(self):
        """The worker with its driver, the guard and the browser."""
        return [*session(self.id), *session(self.guard)]

    def send(self, verb, source="", name=None, **values):
        """Give an order without waiting for its `reply`."""
        self._unanswered += 1
        print(json.dumps([verb, source, name, values]), file=self.process.stdin, flush=True)

    def reply(self):
        reply = self._replies.get(timeout=REPLY_S)
        self._unanswered -= 1
        if "error" in reply:
            self._depth = 0
            raise Raised(f"{reply['error']}: {reply['text']}")
        return reply["value"]

    def reset(self):
        """Leave all blocks, and return whether it can serve another test."""
        if self.reusable and not self._unanswered and process.liveness(self.id) is Liveness.RUNNING:
            self.fail()
            return True
        kill(*session(self.id))
        self.dismiss()
        return False

    def dismiss(self):
        """End the process. Its driver and guard are left to end by themselves."""
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def _listen(self):
        with self.process.stdout as replies:
            for line in replies:
                self._replies.put(json.loads(line))
        self._replies.put({"error": "Gone", "text": "the worker has exited"})


class Crew:
    """Starts workers, and in the end kills whatever is left of them."""

    def __init__(self):
        need("chromium")
        self.temporary = Path(tempfile.mkdtemp(prefix="crew"))  # short, as browsers put sockets in it
        self.workers, self.guards, self._idle = [], [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in (*self.workers, *self._idle):
            kill(*session(worker.id))
            worker.dismiss()
        self._end_guards()
        shutil.rmtree(self.temporary, ignore_errors=True)

    def worker(self, prefix=()):
        """`prefix` is a command that ends by executing its arguments."""
        self.workers.append(self._idle.pop() if self._idle and not prefix else Worker(self, prefix))
        return self.workers[-1]

    def reset(self):
        """Between tests. Workers that are unhurt stay, as starting Playwright takes longer than most tests."""
        workers, self.workers = self.workers, []
        self._idle += [worker for worker in workers if worker.reset()]
        self._end_guards()
        for path in self._browser_files():
            shutil.rmtree(path, ignore_errors=True)

    def assert_nothing_left(self):
        """No process of a lease, and so no socket that listens; no guard's folder; no temporary file."""
        home = Path(os.environ["PROFILELEASE_HOME"])

        def left():
            running = [each for guard in self.guards for each in session(guard)]
            running += [each for w in self.workers if not is_alive(w.id) for each in session(w.id)]
            files = [*home.glob("run/*"), *home.rglob("*.new"), *home.glob("profiles/*/Singleton*")]
            return [process.describe(each.pid) for each in running] + files + self._browser_files()

        with contextlib.suppress(AssertionError):
            until(lambda: not left(), timeout_s=30)
        assert left() == []

    def _browser_files(self):
        return [path for path in self.temporary.iterdir() if not path.name.startswith("playwright")]

    def _end_guards(self):
        while self.guards:
            kill(*session(self.guards.pop()))


def in_another_boot(folder):
    """A prefix for a worker whose kernel has another boot id."""
    need_root()
    (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    return [need("unshare"), "--mount", "sh", "-c", script, str(folder / "boot_id")]


def stored(name):
    """The profile's record."""
    with Fleet() as fleet:
        return fleet.store.read(name).profile


def decided(name):
    """Wait for the decision on the profile's latest incident, and return that."""
    return until(
        lambda: (incident := stores.profile(name).incident) and incident.outcome and incident, "a decision"
    )


def frames_on_disk(worker):
    """What a kill of its guard would leave now."""
    with Fleet() as fleet:
        files = ReplayFiles(fleet.directory(fleet.store.read(worker.profile).profile), fleet.key)
        return files.replay(files.scene(worker.token)).frames


def jar_values(name):
    """The values of the cookies in the profile's jar on disk."""
    with Fleet() as fleet:
        jar = fleet.sealed_files(fleet.store.read(name).profile).jar()
    return [cookie["value"] for cookie in jar.cookies] if jar else []


@contextlib.contextmanager
def between_writes():
    """While this lasts, no process is inside a write to SQLite."""
    with FileLock(Path(os.environ["PROFILELEASE_HOME"], "store.db-turn")) as turn:
        assert turn.acquire(REPLY_S)
        yield


def session(leader):
    return process.session_members(leader, "") if leader else []


def send(number, *processes):
    for each in processes:
        process.send_signal(each, number)


def freeze(*processes):
    send(signal.SIGSTOP, *processes)
    until(lambda: all(process.liveness(each) is not Liveness.RUNNING for each in processes), "the freeze")


def thaw(*processes):
    send(signal.SIGCONT, *processes)


def kill(*processes):
    """All at once: none of them lives to see another die."""
    send(signal.SIGSTOP, *processes)
    send(signal.SIGKILL, *processes)
    until(lambda: not any(map(is_alive, processes)), "the kill")


def _seen_from_here(recorded):
    """A worker in another boot records that boot's id."""
    return type(recorded)(procfs.boot_id(), recorded.pid_namespace, recorded.pid, recorded.start_ticks)


def is_free(name):
    """Once its lease has ended."""
    profile = until(lambda: (now := stored(name)).lease is None and now, "the lease's end")
    return (profile.state, profile.incident) == ("available", None)
