"""Telling a second click on "Pay", or a reload of its answer, from something like it that is new work."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from profilelease.core.sites import same_site
from profilelease.core.writes.ledger import Likeness, Risk, Write
from profilelease.core.writes.operations import Body, boundary_of
from profilelease.core.writes.requests import Request

MAX_REMEMBERED = 10_000

_BROWSERS_MULTIPART = re.compile(r"multipart/form-data; boundary=----WebKitFormBoundary[A-Za-z0-9]{16}")

# CDP's types of navigation.
NEW_NAVIGATION = "differentDocument"
HISTORY_NAVIGATION = "historyDifferentDocument"


class Moment(NamedTuple):
    """How much had happened in the browser by then."""

    actions: int = 0  # the worker's inputs, scripts, navigations and unknown commands
    inputs: int = 0
    loads: int = 0  # of a page, in any tab


class Submission(NamedTuple):
    """From where a write was sent, and when."""

    frame: str
    moment: Moment
    sender: tuple[str, str] = ("", "")  # its Origin and its Referer
    after_input: bool = False  # lately, and since its page was loaded
    after_action: bool = False  # the same, for a script too


class Fingerprint(NamedTuple):
    """Digests of one request. A multipart boundary is in none of them, as it changes with each click."""

    purpose: bytes  # the method, the path and the operations
    address: bytes  # the method and the URL
    body: bytes
    headers: bytes
    boundary: bytes
    idempotency_key: str
    query: bool  # of GraphQL, which only reads
    comparable: bool  # it is no query, and its body was seen whole or is a form's
    exact: bool  # whatever has the same digests says the very same to its site

    @property
    def message(self) -> tuple[bytes, bytes]:
        return self.address, self.body

    def is_identical(self, other: "Fingerprint") -> bool:
        return self.exact and other.exact and (self.message, self.headers) == (other.message, other.headers)

    def shares_key(self, other: "Fingerprint") -> bool:
        """Then their site acts on one of them at most."""
        return bool(self.idempotency_key) and self.idempotency_key == other.idempotency_key


def _digest(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


NO_BODY = _digest(b"")


def fingerprint_of(request: Request, headers: Mapping[str, str], body: Body) -> Fingerprint:
    kind, pieces, boundary, exact = headers.get("content-type", ""), [body.data], b"", body.whole
    if kind.lower().startswith("multipart/") and (boundary := boundary_of(kind)):
        pieces = (b"\r\n" + body.data).split(b"\r\n--" + boundary)
        # A site may find other parts than we do behind a boundary that a page has chosen.
        exact &= bool(_BROWSERS_MULTIPART.fullmatch(kind)) and not any(boundary in each for each in pieces)
        headers = {**headers, "content-type": kind.replace(boundary.decode(), "")}
    return Fingerprint(
        _digest(ascii((request.method, urlsplit(request.url).path, request.content.operations)).encode()),
        _digest(ascii((request.method, request.url)).encode()),
        _digest(*pieces),
        _digest(ascii(sorted(headers.items())).encode()),
        boundary,
        headers.get("idempotency-key", ""),
        query=request.content.graphql_query and not request.form,
        comparable=request.form or (body.whole and not request.content.graphql_query),
        exact=exact,
    )


class Attempt(NamedTuple):
    """One write, with all that is needed to compare it with another."""

    write: Write
    fingerprint: Fingerprint
    submission: Submission
    preflight: bool = False  # the browser only asks whether it may send it, so its body is not known
    sent_on: bool = False  # a redirect has made it of another write
    digest: str = ""  # by which a chat knows it again, tokens aside
    likeness: Likeness | None = None  # of a person's write, which the worker must not repeat

    @property
    def is_steps_click(self) -> bool:
        """Did input cause it, in a sensitive step? Then it may be the step's work, whatever its words and host."""
        return bool(self.write.steps) and self.submission.after_input


class Unanswered:
    """The writes whose site may have acted and has not said so, whether or not the browser still waits."""

    def __init__(self, *, for_task: bool) -> None:
        """A person who has seen an error may try again as they like."""
        self._for_task = for_task
        self._attempts: dict[str, Attempt] = {}  # by the write's id
        self._by_message: dict[tuple[bytes, bytes], set[str]] = {}
        self._by_purpose: dict[bytes, set[str]] = {}  # those that may be the work itself
        # Those that the browser is done with: was that by an error, and not by their page's wish?
        self._over: dict[str, bool] = {}
        # By purpose: its step, and its frame with the inputs until then.
        self._confirmed: dict[bytes, tuple[str, tuple[str, int]]] = {}

    @property
    def full(self) -> bool:
        return len(self._attempts) + len(self._confirmed) >= MAX_REMEMBERED

    def is_duplicate(self, new: Attempt) -> bool:
        ids = self._by_message.get(new.fingerprint.message, set())
        if (new.write.weighty or new.is_steps_click) and not new.fingerprint.query:
            ids = ids | self._by_purpose.get(new.fingerprint.purpose, set())
        return any(self._repeats(self._attempts[each], new) for each in ids)

    def add(self, new: Attempt) -> None:
        write = new.write
        if new.fingerprint.query or not (write.weighty or write.risk is Risk.SENSITIVE):
            return
        self._attempts[write.id] = new
        self._by_message.setdefault(new.fingerprint.message, set()).add(write.id)
        if (write.weighty and write.own) or new.is_steps_click:
            self._by_purpose.setdefault(new.fingerprint.purpose, set()).add(write.id)

    def ended_unknown(self, write: Write) -> None:
        if write.status is not None and not self._for_task:
            self.answered(write.id)
        elif write.looking and write.status is None and not write.failed:  # the next look has cut it short
            self.forget(write.id)
        elif write.id in self._attempts:
            self._over[write.id] = self._for_task and (write.status is not None or write.failed)

    def answered(self, write_id: str) -> None:
        """The page has its answer, so the attempts that it gave up on before no longer count."""
        if attempt := self._attempts.get(write_id):
            for twin in list(self._by_message[attempt.fingerprint.message]):
                if twin == write_id or not self._attempts[twin].write.needs_answer:
                    self.forget(twin)

    def confirm(self, step: str, now: Moment) -> None:
        """The step's effect is at the site. But a page that has met an error may still be about to try again."""
        for old in [each for each in self._attempts.values() if step in each.write.steps]:
            if self._over.get(old.write.id) and old.is_steps_click:
                self._confirmed[old.fingerprint.purpose] = step, (old.submission.frame, now.inputs)
            self.forget(old.write.id)

    def repeats_confirmed(self, new: Attempt) -> bool:
        """The confirmed step still runs until its end is recorded. Any other may send what it likes."""
        step, sender = self._confirmed.get(new.fingerprint.purpose, ("", None))
        same_sender = sender == (new.submission.frame, new.submission.moment.inputs)
        return same_sender and set(new.write.steps) <= {step} and not new.fingerprint.query

    def forget(self, write_id: str) -> None:
        if (attempt := self._attempts.pop(write_id, None)) is None:
            return
        self._over.pop(write_id, None)
        message, purpose = attempt.fingerprint.message, attempt.fingerprint.purpose
        self._by_message[message].remove(write_id)
        if not self._by_message[message]:
            del self._by_message[message]
        self._by_purpose.get(purpose, set()).discard(write_id)
        if not self._by_purpose.get(purpose):
            self._by_purpose.pop(purpose, None)

    def _repeats(self, old: Attempt, new: Attempt) -> bool:
        over, was, now = old.write.id in self._over, old.submission.moment, new.submission.moment
        failed = self._over.get(old.write.id, False)
        if over and old.fingerprint.shares_key(new.fingerprint):
            return False
        # The body need not match, since a page that is loaded anew has a new token, and a call a new id.
        loaded_anew = now.loads > was.loads and (over or new.submission.frame == old.submission.frame)
        if old.write.weighty and old.write.own and new.write.weighty:
            same_work = failed or loaded_anew
        else:
            tried_again = failed or (loaded_anew and now.inputs > was.inputs)
            same_work = tried_again and old.is_steps_click and new.is_steps_click
        if self._for_task and same_work and same_site(old.write.url, new.write.url):
            return True
        if old.fingerprint.message != new.fingerprint.message or not new.fingerprint.comparable:
            return False
        # A page that tries a click's write again after an error may be ordering again.
        retried = failed and (old.is_steps_click or (old.write.own and old.submission.after_input))
        if now.inputs > was.inputs or retried:
            return True
        # Pages repeat their reads by themselves, and a script that waits cannot be told from one that acts.
        if not new.write.weighty or new.fingerprint.headers != old.fingerprint.headers:
            return False
        return now.actions > was.actions or new.fingerprint.boundary == old.fingerprint.boundary


class SentForms:
    """The sensitive forms that may have reached their site. A tab's history outlives a step and a task."""

    def __init__(self) -> None:
        self._latest: dict[tuple[bytes, bytes], Submission] = {}  # by message, the oldest first

    def add(self, form: Fingerprint, submission: Submission) -> None:
        # An error page can lose the form's body. Chromium then submits it without one, which may order too.
        for message in (form.message, (form.address, NO_BODY)):
            self._latest.pop(message, None)
            self._latest[message] = submission
        while len(self._latest) > 2 * MAX_REMEMBERED:
            del self._latest[next(iter(self._latest))]

    def find(self, form: Fingerprint) -> Submission | None:
        return self._latest.get(form.message)


def is_resubmission(earlier: Submission, now: Submission, navigation: str | None) -> bool:
    """Of two identical forms. The browser tells the type of a tab's `navigation`, but not of an inner frame's."""
    if navigation:
        return navigation != NEW_NAVIGATION
    # A shop posts its bank's form again from its own page, to get its cookies. A reload keeps the Referer.
    other_page = all(was != new for was, new in zip(earlier.sender, now.sender, strict=True))
    return now.frame == earlier.frame and now.moment.inputs == earlier.moment.inputs and not other_page
