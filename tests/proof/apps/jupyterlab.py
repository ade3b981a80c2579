"""JupyterLab, which acts over a WebSocket. The writing job runs a cell that leaves a new file each time."""

import json
import os

from websockets.utils import apply_mask

from tests.proof.apps.application import INSTALLED, PASSWORD, Application
from tests.proof.apps.processes import serving
from tests.support.network.loopback import listens

NOTEBOOK = {
    "nbformat": 4,
    "nbformat_minor": 5,
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    "cells": [
        {"id": "1", "cell_type": "code", "source": "", "metadata": {}, "outputs": [], "execution_count": None}
    ],
}
BINARY_FRAME_OF_SOME_LENGTH = b"\x82\xfe"  # two bytes of length follow, then four of the mask


class JupyterLab(Application):
    name = "jupyterlab"
    idle_pages = ("/lab/tree/job.ipynb",)
    action, over_websocket = b"execute_request", True
    # Its layout, the notebook's kernel and first checkpoint, and its WebSockets: the jobs run a cell only
    # inside a sensitive step.
    harmless = (
        r"PUT \S*/lab/api/(workspaces|settings)/\S*|(POST|PATCH) \S*/api/sessions\S*( notebook)?"
        r"|POST \S*/checkpoints\S*|\S+ wss://\S*"
    )

    def serve(self):
        root, programs = self.folder / "notebooks", INSTALLED / "jupyterlab/bin"
        (root / "runs").mkdir(parents=True)
        (root / "job.ipynb").write_text(json.dumps(NOTEBOOK))
        command = [programs / "python", "-m", "jupyterlab", "--allow-root", "--no-browser", "--ip=127.0.0.1"]
        command += [f"--port={self.port}", f"--IdentityProvider.token={PASSWORD}"]
        command += ["--ServerApp.allow_remote_access=True", "--ServerApp.trust_xheaders=True"]
        command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
        command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
        environment = {"HOME": str(self.folder), "PATH": f"{programs}{os.pathsep}{os.defpath}"}
        log = self.folder / "jupyterlab.log"
        return serving(command, log, lambda: listens(self.port), cwd=root, env=environment)

    def is_action(self, data):
        is_frame = data.startswith(BINARY_FRAME_OF_SOME_LENGTH) and len(data) > 8
        return is_frame and self.action in apply_mask(data[8:], data[4:8])

    def times_done(self, ref):
        return len(list(self.folder.glob(f"notebooks/runs/{ref}.*")))

    def log_in(self, page):
        page.goto("/login?next=/api/status")
        page.fill("#password_input", PASSWORD)
        page.click("#login_submit")
        page.wait_for_url("**/api/status")

    def read(self, page):
        page.goto("/lab/tree/job.ipynb")
        page.wait_for_selector(".jp-Notebook-ExecutionIndicator[data-status=idle]")

    def prepare(self, page, ref, repeatable):
        self.read(page)

    def fill_in(self, page, ref):
        if "/lab" not in page.url:
            self.read(page)
        cell = f"import tempfile; tempfile.mkstemp(prefix='{ref}.', dir='runs')[1]"
        page.locator(".jp-Notebook .cm-content").first.fill(cell)

    def press(self, page):
        page.keyboard.press("Control+Enter")

    def wait_for_confirmation(self, page, ref):
        page.wait_for_selector(f".jp-OutputArea-output:has-text('{ref}')")

    def went_through(self, page, ref):
        # In a tab of its own: the notebook has unsaved changes, and would ask before it is left.
        with page.context.new_page() as tab:
            files = tab.goto("/api/contents/runs").json()["content"]
        return any(file["name"].startswith(f"{ref}.") for file in files)
