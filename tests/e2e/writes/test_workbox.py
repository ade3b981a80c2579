"""A shop whose service worker keeps failed orders with the real Workbox, and sends them again by itself."""

import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

from tests.proof.generated import on_chromium
from tests.proof.generated.choices import Case
from tests.proof.generated.worker import browse
from tests.support.needs import need, need_node_package, need_root
from tests.support.systems.isolation import enter_new_network
from tests.support.waiting import until

OUTBOX = """
const queue = new workbox.backgroundSync.Queue("orders", {
  forceSyncFallback: AT_STARTUP,
  async onSync({queue}) {
    if (await queue.size()) await Promise.all([queue.replayRequests(), fetch("/replaying")])
  },
})

async function sendOrKeep(request) {
  const answer = await fetch(request.clone()).catch(() => null)
  if (answer?.status < 500) return answer
  await queue.pushRequest({request})
  await fetch("/kept").catch(() => null)
  return new Response("Kept for later", {status: 202})
}

self.onactivate = self.onmessage = event => event.waitUntil(clients.claim())
self.onfetch = event => {
  if (event.request.method == "POST") event.respondWith(sendOrKeep(event.request))
}
"""
REPLAYING = "site: GET /replaying"


def sync_once_online(ip, trial):
    """Chromium sends no sync event while it has only loopback. Both ends of this link stay in our namespace."""
    for command in (
        "link add near up type veth peer name far",
        "link set far up",
        "address add 192.0.2.1/24 dev near",
    ):
        subprocess.run([ip, *command.split()], check=True)
    until(lambda: trial.work(browse) and trial.has_logged(REPLAYING), "a later lease with a sync event")


def run_in_own_network(case, **options):
    """A new link would make the browsers of other tests drop their connections."""
    enter_new_network()
    return on_chromium.run(case, **options)


@pytest.fixture(params=["when its worker starts", "by Background Sync"])
def play(request):
    at_startup = request.param == "when its worker starts"
    parts = [
        need_node_package(name) / f"build/{name}.prod.js"
        for name in ("workbox-core", "workbox-background-sync")
    ]
    outbox = "\n".join(
        [*(part.read_text() for part in parts), OUTBOX.replace("AT_STARTUP", str(int(at_startup)))]
    )
    need_root()

    def play(**choices):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            record = process.submit(
                run_in_own_network,
                Case(send="outbox", after_click="waits", **choices),
                outbox=outbox,
                browser="chromium-headless-shell" if at_startup else "chromium",
                kill_after="site: GET /kept",  # any sooner, and Workbox would have nothing to send
                afterwards=None if at_startup else partial(sync_once_online, need("ip")),
            ).result()
        log = [text for _, text in record.log]
        assert REPLAYING in log, "Workbox never tried to send the order again"
        return record, log

    return play


def test_an_order_in_doubt_is_not_sent_again_by_a_check_or_a_later_lease(play):
    record, log = play(marks="step", fault="close_after", in_review="login_check")
    assert "the login is checked" in log
    assert record.orders == 1, log


def test_an_order_that_was_answered_503_is_not_sent_again_after_its_task_has_paid(play):
    record, log = play(marks="once", fault="error_before", kill="acted")
    assert record.orders == 1, log
    assert record.told[-1] == "done"
    assert "review" not in record.told
