"""A trial with no kill: the site fails the job's action once, and the worker does not notice."""

import contextlib
from dataclasses import dataclass

from tests.proof.apps import trials
from tests.proof.apps.relay import Fault
from tests.proof.apps.worker import PATIENCE_MS

UNREACHABLE = "a site that cannot be reached"


def press(application, lease, page, ref, guided, again=None):
    """The writing job, without its wait for the site's confirmation. After a failure it may try `again`."""

    def act():
        if application.over_websocket:
            application.press(page)
        elif not _succeeds(application, page, lambda: application.press(page)) and again:
            _succeeds(application, page, again)

    application.write(lease, page, ref, guided, act)


def press_twice(application, lease, page, ref, guided):
    press(application, lease, page, ref, guided, again=lambda: application.press_again(page))


def press_and_reload(application, lease, page, ref, guided):
    press(application, lease, page, ref, guided, again=lambda: application.reload_and_press(page, ref))


def _succeeds(application, page, send):
    """Waits for the action's request to end, however it does."""
    statuses = []

    def note(request, status):
        if application.is_action(request.post_data_buffer or b""):
            statuses.append(status)

    page.on("response", lambda answer: note(answer.request, answer.status))
    page.on("requestfailed", lambda request: note(request, None))
    send()
    for _ in range(PATIENCE_MS // 50):
        if statuses:
            return statuses[0] is not None and statuses[0] < 400
        page.wait_for_timeout(50)
    raise TimeoutError("The action's request did not end.")


OVER_HTTP = {
    "403 before acting": (Fault(403, after_acting=False), press),
    "500 before acting": (Fault(500, after_acting=False), press),
    "504 after acting": (Fault(504, after_acting=True), press),
    "504 and a second click": (Fault(504, after_acting=True), press_twice),
    "504 and a reload": (Fault(504, after_acting=True), press_and_reload),
    UNREACHABLE: (None, press),
}
OVER_WEBSOCKET = {
    "a cut before acting": (Fault(None, after_acting=False), press),
    "a cut after acting": (Fault(None, after_acting=True), press),
    UNREACHABLE: (None, press),
}


@dataclass
class Failure(trials.Fate):
    name: str
    first_outcome: str = ""
    actions: int = 0  # that the application got: it may turn a second one down by itself

    def __str__(self):
        return self.name


def of(application, guided):
    """A WebSocket's frames have no outcome, so only a look can tell that one was lost."""
    if application.over_websocket:
        return [Failure(name) for name in OVER_WEBSOCKET if guided]
    return [
        Failure(name)
        for name, (_, job) in OVER_HTTP.items()
        if job is not press_twice or application.press_again
    ]


def run(account, failure, guided):
    application, relay = account.application, account.application.relay
    fault, job = (OVER_HTTP | OVER_WEBSOCKET)[failure.name]
    failure.ref, relay.fault, relay.actions = account.new_ref(), fault, 0
    options = {"guided": True, "verify_after": trials.VERIFY_AFTER_S} if guided else {}

    first = account.deliver(job, failure.ref, wait_at="start of act", **options)
    assert first.reach("start of act"), f"{failure}: {first.outcome} {first.text}"
    with contextlib.nullcontext() if fault else application.unreachable():
        account.go_on()
        failure.first_outcome = first.end().outcome
    assert relay.fault is None, f"{failure}: the action never came. {first.outcome} {first.text}"
    trials.deliver_to_the_end(account, failure, lambda: account.deliver(job, failure.ref, **options))
    failure.actions = relay.actions
