"""The faults. Each is a block that lasts as long as the fault does, and gives the time at which it struck."""

import fcntl
import signal
import time
from contextlib import contextmanager
from functools import partial

from profilelease.host.clock import wait_until
from profilelease.host.process import is_alive
from tests.support.product.workers import send, session


def _processes(worker, parts):
    guard = worker.guard()
    found = [worker.id] * ("worker" in parts) + [guard] * ("guard" in parts)
    if "browser" in parts:
        found += [each for each in session(guard) if each != guard]
    return [each for each in found if each and is_alive(each)]


def _signal(number, victims):
    struck_at = time.monotonic()
    send(number, *victims)
    return struck_at if victims else None


@contextmanager
def killed(parts, rig, worker, profile):
    victims = _processes(worker, parts)
    struck_at = _signal(signal.SIGSTOP, victims)  # so that none lives to see another die
    send(signal.SIGKILL, *victims)
    yield struck_at


@contextmanager
def terminated(parts, rig, worker, profile):
    yield _signal(signal.SIGTERM, _processes(worker, parts))


@contextmanager
def frozen(parts, rig, worker, profile):
    victims = _processes(worker, parts)
    try:
        yield _signal(signal.SIGSTOP, victims)
    finally:
        send(signal.SIGCONT, *victims)


@contextmanager
def cut_from_the_store(rig, worker, profile):
    if not worker.link:  # SQLite has no network, but a writer that hangs shuts everyone out
        with open(worker.settings.home / "store.db-turn") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield time.monotonic()
        return
    worker.link.intact.clear()
    try:
        yield time.monotonic()
    finally:
        worker.link.intact.set()


@contextmanager
def reply_lost(rig, worker, profile):
    if not worker.link:
        yield None
        return
    before = len(worker.link.lost)
    worker.link.lose_reply_to(b"INSERT INTO events")
    yield time.monotonic() if wait_until(lambda: len(worker.link.lost) > before, 10) else None


@contextmanager
def cut_from_the_shop(rig, worker, profile):
    rig.shop.unreachable.add(profile)
    try:
        yield time.monotonic()
    finally:
        rig.shop.unreachable.discard(profile)


ALL = ("worker", "guard", "browser")
# name -> the fault, which gives None if it found nothing to hurt, and its longest duration in seconds
FAULTS = {
    "worker killed": (partial(killed, ["worker"]), 0),
    "guard killed": (partial(killed, ["guard"]), 0),
    "browser killed": (partial(killed, ["browser"]), 0),
    "worker and guard killed": (partial(killed, ["worker", "guard"]), 0),
    "all three killed": (partial(killed, ALL), 0),
    "worker and guard terminated": (partial(terminated, ["worker", "guard"]), 0),
    "worker frozen": (partial(frozen, ["worker"]), 7),
    "guard frozen": (partial(frozen, ["guard"]), 7),
    "browser frozen": (partial(frozen, ["browser"]), 3),
    "all three frozen": (partial(frozen, ALL), 7),
    "cut from the store": (cut_from_the_store, 6),
    "store's reply lost": (reply_lost, 0),
    "cut from the shop": (cut_from_the_shop, 1),
}
WITHOUT_A_WORKER = ("guard killed", "guard frozen", "browser killed", "browser frozen")
# These leave the browser little or no time to write its files.
SUDDEN = ("browser killed", "all three killed", "guard killed")
# After these, another host may have to go on without the guard's files.
SILENCING = (
    "guard killed",
    "worker and guard killed",
    "all three killed",
    "guard frozen",
    "all three frozen",
    "cut from the store",
)
