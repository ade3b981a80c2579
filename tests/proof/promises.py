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
    "verdict": (("manual_review",), ("available", "resume_pending")),
}
RAISE_THE_TOKEN = ("granted", "quarantined", "taken_over")
BY_THE_OWNER = (
    "renewed", "released", "reached_network", "write", "answer", "checkpoint", "step_began", "step_finished",
    "step_failed", "flagged", "done",
)  # fmt: skip
OF_OLD_TOKENS = ("refused", "cause_reported")


class Broken(AssertionError):
    """A promise was not kept."""


def require(condition, promise):
    if not condition:
        raise Broken(promise)


@dataclass
class Task:
    profile: str
    named: bool
    closed: bool = False
    checkpoint: str | None = None
    fruitless_attempts: int = 0
    started: set = field(default_factory=set)  # sensitive steps that may not start again
    unfinished: set = field(default_factory=set)
    unanswered: dict = field(default_factory=dict)  # id -> risk
    recent: set = field(default_factory=set)  # risks run since the checkpoint, or left open at it
    flagged: bool = False
    reached_network: bool = False
    wrote: bool = False

    def mark(self):
        self.recent = {"plain"} if self.unanswered else set()

    @property
    def in_grave_doubt(self):
        return self.flagged or self.unfinished or "sensitive" in {*self.recent, *self.unanswered.values()}

    @property
    def outcome_if_abandoned(self):
        return "manual_review" if self.wrote else "retry"

    @property
    def outcome(self):
        if self.in_grave_doubt:
            return "manual_review"
        if self.closed:
            return "available"
        if self.recent:
            return "manual_review"
        if self.checkpoint is not None:
            awaited = self.named and self.fruitless_attempts < 3
            return "resume_pending" if awaited else self.outcome_if_abandoned
        return "retry" if self.reached_network else "available"


@dataclass
class Profile:
    state: str = "available"
    token: int = 0
    lease: int | None = None  # its token, until it is released or decided
    owner: object = None
    recoverer: object = None
    task: Task | None = None
    visiting: bool = False  # the lease is for no task
    reviewed: bool = False  # the lease began in review
    unsound: bool = False
    read: tuple = (0, -1)  # the last event seen


class Promises:
    def __init__(self):
        self.profiles = defaultdict(Profile)
        self.tasks = {}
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
        if kind == "granted":
            self._granted(name, profile, event, writer)
        elif judge := getattr(self, f"_{kind}", None):
            judge(profile, event, writer)
        elif kind in BY_THE_OWNER and not profile.visiting:
            _progress(profile.task, kind, detail)
        profile.state = event["state"]
        if profile.state in RESTING:
            profile.lease = None
        if profile.state == "available":
            profile.task = None

    def _granted(self, name, profile, event, writer):
        profile.lease, profile.owner = event["token"], writer
        profile.visiting = event["detail"]["purpose"] != "task"
        profile.reviewed = profile.state == "manual_review"
        if profile.visiting:
            return require(profile.state != "resume_pending", "1: a visit took a profile kept for a task")
        require(not profile.reviewed, "4: a task was granted a profile in review")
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
        return None

    def _released(self, profile, event, writer):
        require(profile.reviewed == (event["state"] == "manual_review"), "3: a release changed a review")
        if profile.visiting:
            return
        if "withdrawn" in event["detail"]:
            profile.task.fruitless_attempts -= 1
        else:
            require(profile.task.outcome == "available" and profile.task.closed, "3: released with a doubt")

    def _quarantined(self, profile, event, writer):
        self.counts[f"cause {event['detail']['cause']}"] += 1
        profile.recoverer = writer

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
        else:
            expected = "available" if profile.visiting else profile.task.outcome
        require(outcome == expected, f"3: the outcome is {outcome}, and the table says {expected}")
        require(event["state"] == outcome.replace("retry", "available"), f"3: {outcome} led elsewhere")

    def _verdict(self, profile, event, writer):
        task, verdict = profile.task, event["detail"]["verdict"]
        self.counts[f"verdict {verdict}"] += 1
        if task is None:
            return
        fresh = Task(task.profile, task.named, closed=verdict in ("done", "cancel"))
        if verdict == "resume":
            may_run_again = set() if event["detail"]["step_done"] else task.unfinished
            fresh.checkpoint, fresh.wrote = task.checkpoint, task.wrote
            fresh.started = task.started - may_run_again
        vars(task).update(vars(fresh))


def _progress(task, kind, detail):
    if kind == "step_began":
        require(detail["name"] not in task.started, "4: a sensitive step started twice")
        if detail["sensitive"]:
            task.started.add(detail["name"])
            task.unfinished.add(detail["name"])
            task.recent.add("sensitive")
            task.wrote = True
    elif kind == "step_finished":
        task.unfinished.discard(detail["name"])
    elif kind == "write":
        task.recent.add(detail["risk"])
        if detail["risk"] != "unwatched":
            task.unanswered[detail["id"]] = detail["risk"]
        task.wrote = task.reached_network = True
    elif kind == "answer" and detail["status"] is not None:
        task.unanswered.pop(detail["id"], None)
    elif kind == "checkpoint":
        if detail["name"] != task.checkpoint:
            task.checkpoint, task.fruitless_attempts = detail["name"], 0
        task.mark()
    elif kind == "done":
        task.closed = True
        task.mark()
    elif kind == "flagged":
        task.flagged = True
    elif kind == "reached_network":
        task.reached_network = True
