"""The promises, as a model that reads a store's trail. It shares no code with the product.

It is written from the documented states and decision table, and works out each outcome for itself.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

LIVE = ("held", "suspected_stale")
RESTING = ("available", "resume_pending", "manual_review")
# event -> the states that it may follow, and those that it may leave
MOVES = {
    "granted": (RESTING, ("held",)),
    "released": (("held",), RESTING),
    "suspected": (("held",), ("suspected_stale",)),
    "renewed": (("suspected_stale",), ("held",)),
    "quarantined": (("suspected_stale",), ("quarantined",)),
    "taken_over": (("quarantined",), ("quarantined",)),
    "inspected": (("quarantined",), ("inspected",)),
    "decided": (("inspected", "resume_pending"), RESTING),
    "verdict": (("manual_review", *LIVE), ("available", "resume_pending", *LIVE)),
}
RAISE_THE_TOKEN = ("granted", "quarantined", "taken_over")
BY_THE_OWNER = (
    "renewed", "released", "reached_network", "write", "answer", "checkpoint", "step_began", "step_finished",
    "step_failed", "flagged", "done", "excused", "write_refused", "repeat_refused", "next_task",
    "ended_incomplete", "made_up_for",
)  # fmt: skip
MARKS = ("checkpoint", "step_began", "step_finished", "step_failed", "flagged", "done", "ended_incomplete")
OF_OLD_TOKENS = ("refused", "cause_reported")


class Broken(AssertionError):
    """A promise was not kept."""


def require(condition, promise):
    if not condition:
        raise Broken(promise)


@dataclass
class Write:
    risk: str
    steps: set  # those that are sensitive and unfinished
    needs_answer: bool
    own: bool
    status: int | None = None
    unconfirmed: bool = False  # a step that sent it finished, and nothing vouched for it
    confirmed: bool = False  # the worker has seen the effect of such a step
    outlived: set = field(default_factory=set)  # the steps that finished while it was open
    accounted: bool = False

    @property
    def open(self):
        unknown = self.status is None or self.status == 408 or self.status >= 500
        return unknown and self.risk != "unwatched"

    @property
    def accepted(self):
        return self.status is not None and self.status < 400

    @property
    def grave(self):
        return self.open and (self.needs_answer or self.unconfirmed) and not self.confirmed

    @property
    def in_doubt(self):
        return self.grave or not self.accounted


@dataclass
class Task:
    profile: str
    named: bool
    closed: bool = False
    checkpoint: str | None = None
    fruitless_attempts: int = 0
    checks: int = 0
    started: set = field(default_factory=set)  # sensitive steps that may not start again
    unfinished: set = field(default_factory=set)
    unaccounted: set = field(default_factory=set)  # sensitive steps
    writes: dict = field(default_factory=dict)  # by id, since the last verdict
    flagged: bool = False
    reached_network: bool = False
    wrote: bool = False

    def mark(self):
        self.unaccounted = set()
        for write in self.writes.values():
            write.accounted |= not write.steps

    def finish_step(self, name, confirmed):
        sent = [write for write in self.writes.values() if name in write.steps]
        vouched = any(write.own and write.accepted for write in sent)  # all go to one site
        for write in sent:
            write.steps.remove(name)
            write.confirmed |= confirmed
            if write.confirmed:
                write.unconfirmed = False
            elif write.own and write.open:
                write.unconfirmed |= write.status is None and not vouched
                write.outlived.add(name)
            write.accounted = self.named and not write.steps
        self.unfinished.remove(name)
        self.fruitless_attempts = 0
        if self.named:
            self.unaccounted.discard(name)

    def answer(self, write, status, never_sent):
        """A step that has finished without this answer is unfinished again if it is a failure."""
        awaited, write.status = write.grave, status
        if awaited and write.outlived and (never_sent or (status is not None and not write.accepted)):
            self.unfinished |= write.outlived
            write.steps |= write.outlived
            write.outlived, write.unconfirmed, write.accounted = set(), False, False

    @property
    def whole(self):
        return not (self.unfinished or any(write.grave for write in self.writes.values()))

    @property
    def doubted(self):
        return [write for write in self.writes.values() if write.in_doubt]

    @property
    def in_grave_doubt(self):
        writes = any(write.grave or write.risk == "sensitive" for write in self.doubted)
        return self.flagged or self.unfinished or self.unaccounted or writes

    @property
    def can_verify(self):
        others = [w for w in self.doubted if w.steps != self.unfinished or (w.unconfirmed and w.open)]
        one_step = len(self.unfinished) == 1 and self.unaccounted == self.unfinished and not others
        return self.named and one_step and self.checks < 3 and not (self.closed or self.flagged)

    @property
    def outcome_if_abandoned(self):
        return "manual_review" if self.wrote else "retry"

    @property
    def outcome(self):
        if self.in_grave_doubt:
            return "manual_review"
        if self.closed:
            return "available"
        if self.doubted:
            return "manual_review"
        if self.checkpoint is not None or self.started:
            awaited = self.named and self.fruitless_attempts < 3
            return "resume_pending" if awaited else self.outcome_if_abandoned
        return "retry" if self.reached_network else "available"


@dataclass
class Review:
    incident: str
    opened_at: float
    pages_by: float  # unless it is held
    needs_person: bool  # whatever the task's own doubt is
    held_until: float | None = None


@dataclass
class Profile:
    state: str = "available"
    token: int = 0
    lease: int | None = None  # its token, until it is released or decided
    owner: object = None
    recoverer: object = None
    task: Task | None = None
    visiting: bool = False  # the lease is for no task
    reviewed: bool = False  # the lease began in a review that is still open
    unsound: bool = False
    reached_network: bool = False
    terms: object = None
    returns_to: str | None = None  # after a verdict during the lease, or a visit while it is kept for a task
    review: Review | None = None
    read: tuple = (0, -1)  # the last event seen


class Promises:
    def __init__(self):
        self.profiles = defaultdict(Profile)
        self.tasks = {}
        self.terms = {}  # of each writer that may verify. The trail does not tell them
        self.decided = set()
        self.counts = Counter()
        self.trail = []

    def catch_up(self, database, name, writer=None):
        """Judge a profile's new events, and return them. `writer` is whoever has just committed."""
        sql = """SELECT version, ordinal, body FROM events WHERE profile = ? AND (version, ordinal) > (?, ?)
                 ORDER BY version, ordinal"""
        profile, events = self.profiles[name], []
        for version, ordinal, body in database.query(sql, (name, *profile.read)):
            profile.read = (version, ordinal)
            self.trail.append((name, body))
            events.append(event := json.loads(body))
            self._judge(name, profile, event, writer)
        return events

    def check_whole_store(self, database):
        """The rows agree with the trail, and the trail is as it was when first read."""
        for name, state, token in database.query("SELECT name, state, token FROM profiles"):
            self.catch_up(database, name)
            profile = self.profiles[name]
            require((state, token) == (profile.state, profile.token), f"3: {name} differs from its trail")
        stored = database.query("SELECT profile, body FROM events")
        require(sorted(stored) == sorted(self.trail), "3: the trail was changed")
        decided = database.query("SELECT id FROM incidents WHERE outcome IS NOT NULL")
        require({row[0] for row in decided} == self.decided, "3: an incident's decision is not in the trail")

    def check_paging(self, database):
        """Each open review has one page, which waits exactly while its task is expected back."""
        due = dict(database.query("SELECT incident, due_at FROM outbox"))
        reviews = [each.review for each in self.profiles.values() if each.review]
        require(
            due.keys() == {each.incident for each in reviews}, "3: the pages are not those of the reviews"
        )
        for review in reviews:
            due_at = due[review.incident]
            if review.held_until is None:
                require(due_at <= review.pages_by, "3: a page is held back, and only a person can decide")
            else:
                require(due_at == review.held_until, "3: a page is not held back for a task that verifies")

    def _judge(self, name, profile, event, writer):
        kind, detail = event["kind"], event["detail"]
        self.counts[kind] += 1
        sources, targets = MOVES.get(kind, ([profile.state], [profile.state]))
        require(
            profile.state in sources and event["state"] in targets,
            f"{1 if kind == 'granted' else 3}: {kind} took {name} from {profile.state} to {event['state']}",
        )
        if kind in RAISE_THE_TOKEN:
            require(event["token"] > profile.token, f"2: {kind} did not raise the token")
            profile.token = event["token"]
        elif kind not in OF_OLD_TOKENS:
            require(event["token"] == profile.token, f"2: {kind} has an old token")
        if kind in BY_THE_OWNER:
            require(profile.state in LIVE and writer == profile.owner, f"2: a late owner wrote {kind}")
        if kind in ("granted", "reached_network"):
            profile.reached_network = kind != "granted"
        if kind == "granted":
            self._granted(name, profile, event, writer)
        elif kind == "next_task":
            self._went_on(name, profile, event)
        elif judge := getattr(self, f"_{kind}", None):
            judge(profile, event, writer)
        elif kind in BY_THE_OWNER and not profile.visiting:
            require(not (profile.reviewed and kind in MARKS), f"4: {kind} came before resolve")
            self.counts[f"excuse {detail.get('excuse')}"] += 1
            self.counts["confirmed"] += detail.get("confirmed", False)
            self.counts[f"refusal {detail.get('refusal')}"] += 1
            if profile.task:
                _progress(profile.task, kind, detail)
            else:
                require(kind not in (*MARKS, "write"), f"4: a lease with no task recorded {kind}")
        profile.state = event["state"]
        if profile.state in RESTING:
            profile.lease = profile.returns_to = None
        if profile.state == "available":
            profile.task = None

    def _granted(self, name, profile, event, writer):
        profile.lease, profile.owner = event["token"], writer
        profile.terms = self.terms.get(writer)
        profile.visiting = event["detail"]["purpose"] != "task"
        profile.reviewed = profile.state == "manual_review"
        if profile.visiting:
            if (
                profile.state == "resume_pending"
            ):  # its login may be repaired, and it is still kept afterwards
                require(
                    event["detail"]["purpose"] != "upkeep", "1: maintenance took a profile kept for a task"
                )
                profile.returns_to = "resume_pending"
            return
        if profile.reviewed:
            self._came_to_verify(profile, event)
        self._claim(name, profile, event)

    def _went_on(self, name, profile, event):
        require(not (profile.visiting or profile.reviewed), "4: a lease that only looks got a task")
        if last := profile.task:
            require(last.closed and last.outcome == "available", "3: a task was left with a doubt")
        profile.task = None
        if event["task"] is not None:
            self._claim(name, profile, event)
            profile.task.reached_network |= profile.reached_network

    def _claim(self, name, profile, event):
        task = self.tasks.get(event["task"])
        if task is None or task.profile != name:
            require(task is None or task == Task(task.profile, True), "1: a task moved to another profile")
            task = Task(name, named=event["task"] is not None)
        require(profile.task is None or profile.task is task, "1: a profile kept for one task got another")
        require(not task.closed, "4: a finished task was granted again")
        task.fruitless_attempts += 1
        profile.task = task
        if task.named:
            self.tasks[event["task"]] = task

    def _came_to_verify(self, profile, event):
        review, task, wait_s = profile.review, profile.task, profile.terms and profile.terms.verify_after_s
        allowed = wait_s is not None and task and task.can_verify and not review.needs_person
        require(allowed, "4: a task was granted a profile in review")
        require(event["at"] >= review.opened_at + wait_s, "4: a task verified before verify_after")
        task.checks += 1
        self.counts[f"check {task.checks}"] += 1

    def _left_in_review(self, profile, event):
        review = profile.review
        self.counts[f"check {event['kind']}"] += not profile.visiting
        if review.needs_person or not (profile.task and profile.task.can_verify):
            self.counts["page released"] += review.held_until is not None
            review.held_until, review.pages_by = None, max(review.pages_by, event["at"])

    def _released(self, profile, event, writer):
        require(profile.reviewed == (event["state"] == "manual_review"), "3: a release changed a review")
        require(profile.returns_to in (None, event["state"]), "3: a release changed a verdict")
        if "withdrawn" in event["detail"]:
            if not profile.visiting:
                profile.task.fruitless_attempts -= 1
                profile.task.checks -= profile.reviewed
        elif profile.reviewed:
            self._left_in_review(profile, event)
        elif profile.task and not profile.visiting:
            require(profile.task.outcome == "available" and profile.task.closed, "3: released with a doubt")

    def _quarantined(self, profile, event, writer):
        self.counts[f"cause {event['detail']['cause']}"] += 1
        profile.recoverer = writer
        if profile.returns_to == "available":
            profile.task = None

    def _taken_over(self, profile, event, writer):
        profile.recoverer = writer

    def _inspected(self, profile, event, writer):
        require(writer == profile.recoverer, "2: a late recoverer decided")
        seen = event["detail"]
        profile.unsound = seen["stop"] == "unproven" or seen["directory"] not in ("free", "stale")

    def _decided(self, profile, event, writer):
        outcome = event["detail"]["outcome"]
        require(event["incident"] not in self.decided, "3: an incident was decided twice")
        require(event["detail"]["reason"], "3: a decision has no reason")
        self.decided.add(event["incident"])
        self.counts[f"outcome {outcome}"] += 1
        if profile.state == "resume_pending":
            expected = profile.task.outcome_if_abandoned
        elif profile.unsound or profile.reviewed:
            expected = "manual_review"
        elif profile.returns_to == "resume_pending":
            expected = "resume_pending"
        elif profile.visiting:
            expected = "retry" if profile.reached_network else "available"
        else:
            expected = profile.task.outcome if profile.task else "available"
        require(outcome == expected, f"3: the outcome is {outcome}, and the table says {expected}")
        require(event["state"] == outcome.replace("retry", "available"), f"3: {outcome} led elsewhere")
        if profile.review:
            profile.review.needs_person |= profile.unsound
            if profile.unsound and profile.task:
                profile.task.checks = 3
            self._left_in_review(profile, event)
        elif outcome == "manual_review":
            unsound = profile.unsound and profile.state == "inspected"
            profile.review = review = Review(event["incident"], event["at"], event["at"], unsound)
            verifies = profile.terms and profile.terms.verify_after_s is not None
            if verifies and not unsound and profile.task and profile.task.can_verify:
                review.held_until = event["at"] + profile.terms.resume_within_s
                self.counts["page held"] += 1

    def _verdict(self, profile, event, writer):
        task, verdict = profile.task, event["detail"]["verdict"]
        require(profile.review, "3: a review got a second verdict")
        require(profile.review.incident == event["incident"], "3: a verdict names another incident")
        profile.review, profile.reviewed = None, False
        during_lease = profile.state in LIVE
        require(during_lease == (event["state"] in LIVE), "3: a verdict began or ended a lease")
        own = during_lease and event["detail"]["by"] == f"task {event['task']}"
        self.counts[f"verdict {'own' if own else verdict}"] += 1
        if own:
            require(writer == profile.owner, "2: a late owner resolved")
        elif during_lease:
            self.counts["verdict during a check"] += 1
            profile.visiting = True
            profile.returns_to = "resume_pending" if verdict == "resume" else "available"
        if task is None:
            return
        fresh = Task(task.profile, task.named, closed=verdict in ("done", "cancel"), checks=task.checks)
        if verdict == "resume":
            may_run_again = set() if event["detail"]["step_done"] else task.unfinished
            fresh.checkpoint, fresh.wrote = task.checkpoint, task.wrote
            fresh.started = task.started - may_run_again
        if own:
            fresh.writes = {key: write for key, write in task.writes.items() if not write.steps}
            fresh.reached_network = True
        vars(task).update(vars(fresh))


def _progress(task, kind, detail):
    if kind == "step_began":
        require(detail["name"] not in task.started, "4: a sensitive step started twice")
        if detail["sensitive"]:
            for names in (task.started, task.unfinished, task.unaccounted):
                names.add(detail["name"])
            task.wrote = True
    elif kind == "step_finished" and detail["sensitive"]:
        task.finish_step(detail["name"], detail.get("confirmed", False))
    elif kind == "write":
        own_risk = detail.get("own_risk", detail["risk"])
        steps = task.unfinished & {*detail.get("steps", ())}
        needs_answer = detail.get("form", False) or own_risk == "sensitive"
        own = own_risk in ("plain", "sensitive") and (needs_answer or not detail.get("third_party"))
        task.writes[detail["id"]] = Write(detail["risk"], steps, needs_answer, own)
        task.wrote = task.reached_network = True
    elif kind == "answer" and (write := task.writes.get(detail["id"])):
        task.answer(write, detail["status"], never_sent := detail.get("excuse") == "never_sent")
        write.needs_answer |= detail.get("cut", False)
        if never_sent:
            del task.writes[detail["id"]]
    elif kind == "made_up_for":
        task.writes = {key: write for key, write in task.writes.items() if key not in detail["writes"]}
    elif kind == "excused":
        task.wrote |= detail["excuse"] == "idle"
    elif kind == "checkpoint":
        if detail["name"] != task.checkpoint:
            task.checkpoint, task.fruitless_attempts = detail["name"], 0
        task.mark()
    elif kind in ("done", "ended_incomplete"):
        require(kind != "done" or task.whole, "6: a task was recorded as done with its work in doubt")
        task.closed = kind == "done"
        task.mark()
    elif kind == "flagged":
        task.flagged = True
    elif kind == "reached_network":
        task.reached_network = True
