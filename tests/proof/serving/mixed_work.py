"""One of each thing that a server does all day. A round goes through `KINDS`, and leaves nothing running."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from websockets.exceptions import ConnectionClosed

import profilelease
from tests.proof.serving import jobs
from tests.support.needs import ROOT
from tests.support.product import stores
from tests.support.product.workers import kill, stored
from tests.support.waiting import until

UPLOAD_BYTES = 3 << 20
PATIENT = {"wait": 120, "verify_after": 0}


class MixedWork:
    def __init__(self, server, shop, folder):
        self.names, self.done = ["shop-1", "shop-2", "shop-3"], []
        self._shop, self._person = shop, server.client("reviewer")
        self._numbers, self._file = itertools.count(1), folder / "invoice.bin"
        self._file.write_bytes(os.urandom(UPLOAD_BYTES))
        for name in self.names:
            stores.add(name, tags=["shops"], check_url=f"{shop.url}/account", logged_in="#account")
            jobs.log_in(name, shop.url)

    def do(self, kind):
        number = next(self._numbers)
        kind(self, self.names[number % len(self.names)], f"task-{number}")

    def order(self, name, task, **options):
        jobs.buy(name, task, self._shop.url, **PATIENT, **options)
        self.done.append(task)

    def approval(self, name, task):
        with self._answering("approvals", "approve"):
            self.order(name, task, approve="sensitive")

    def question(self, name, task):
        with self._answering("questions", "answer", text="123456"), self._page(name, task) as (lease, _):
            assert lease.ask("Type the code", reply=True).text == "123456"

    def check(self, name, _):
        before = stored(name).login.checked_at
        self._person.post(f"/profiles/{name}/check", data={"": ""}, follow_redirects=True).raise_for_status()
        assert (login := stored(name).login).status == "ok"
        assert login.checked_at != before

    def upload(self, name, task):
        with self._page(name, task) as (_, page):
            field = page.call("Runtime.evaluate", expression="document.forms[0].file")["result"]["objectId"]
            page.call("DOM.setFileInputFiles", objectId=field, files=[str(self._file)])
            sent = page.run("ask('/upload', {method: 'POST', body: document.forms[0].file.files[0]})")
            assert int(sent) == UPLOAD_BYTES
        self._shop.requests.clear()  # it would keep every body

    def killed_worker(self, name, task):
        command = [sys.executable, "-m", jobs.__name__, name, task, self._shop.url]
        assert subprocess.run(command, cwd=ROOT, timeout=300).returncode == -signal.SIGKILL
        self.order(name, task)

    def killed_guard(self, name, task):
        with contextlib.suppress(profilelease.LeaseLost, ConnectionClosed), self._page(name, task):
            kill(stored(name).lease.owner.guard)
        self.order(name, task)

    def console(self, name, _):
        for path in ("/", f"/profiles/{name}", "/incidents", "/metrics"):
            self._person.get(path).raise_for_status()

    @contextlib.contextmanager
    def _page(self, name, task):
        with (
            profilelease.acquire(name, task=task, **PATIENT) as lease,
            jobs.open_page(lease, self._shop.url) as page,
        ):
            yield lease, page

    @contextlib.contextmanager
    def _answering(self, what, verb, **body):
        def answer():
            (asked,) = until(lambda: self._person.get(f"/api/v1/{what}").json(), what, timeout_s=200)
            self._person.post(f"/api/v1/{what}/{asked['id']}/{verb}", json=body).raise_for_status()

        with ThreadPoolExecutor(1) as person:
            answering = person.submit(answer)
            yield
            answering.result()

    KINDS = (order, approval, question, check, upload, killed_worker, killed_guard, console)
