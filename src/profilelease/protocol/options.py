"""What a worker asks of a guard.

`LeaseOptions` gives `acquire()` its arguments, `run` its flags, a server its checks and the reference its table.
The first sentence about an option is the help of its flag.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import check_name
from profilelease.protocol.wire import Seconds

DAY_S = 86_400.0


def _hosts(name: str, given: object) -> tuple[str, ...]:
    """Only its shape. The guard reads the hosts."""
    hosts = [given] if isinstance(given, str) else given
    if not (isinstance(hosts, list | tuple) and hosts and all(isinstance(each, str) for each in hosts)):
        raise InvalidInput(f"{name} must be a list of one or more hosts. For no limit, leave it out.")
    return tuple(hosts)


class LeaseOptions(NamedTuple):
    profile: Annotated[str | None, check_name, "The profile's name. Give either this or `tag`."] = None
    tag: Annotated[str | None, check_name, "Take any free profile of this pool."] = None
    task: Annotated[
        str | None,
        check_name,
        "The task's id, so that a finished task is not run again. It is an idempotency key for the whole store, and is "
        "never forgotten. A task stays with its first profile, unless that is logged out. Without an id, it "
        "cannot be resumed after a crash.",
    ] = None
    wait: Annotated[
        float | None,
        Seconds(),
        "How long to wait in line for the profile, or `None` for no limit. Recovering a lapsed lease can add to it.",
    ] = 0
    ttl: Annotated[
        float,
        Seconds(0.5, DAY_S),
        "How long the heartbeat may be silent before the lease is suspected and its traffic waits.",
    ] = 30
    grace: Annotated[
        float,
        Seconds(0, DAY_S),
        "How much longer it may be silent before the profile is quarantined. If this is at least a fifth of `ttl`, "
        "a store outage that is shorter than `ttl` fails no task.",
    ] = 15
    max_runtime: Annotated[
        float | None,
        Seconds(0.1),
        "When a task that hangs is ended, or `None` for never. It starts again with each `next_task`.",
    ] = 3600
    resume_within: Annotated[
        float, Seconds(), "How long the profile is kept for a crashed task that can be resumed."
    ] = 900
    repeatable: Annotated[bool, "Whatever the task sends may be sent again."] = False
    read_only: Annotated[bool, "Refuse every write that is not known to be harmless."] = False
    verify_after: Annotated[
        float | None,
        Seconds(),
        "Let the task settle its own doubt, this long after its crash was decided. It needs a `task`.",
    ] = None
    approve: Annotated[
        Literal["sensitive", "all"] | None,
        "Hold these writes until a person approves them. The profile's own `--approve` may be stricter.",
    ] = None
    approve_within: Annotated[
        float, Seconds(1, DAY_S), "How long a write waits for its approval before it is refused."
    ] = 300
    headless: Annotated[
        bool,
        "Hide the browser's window, or show it. A launcher such as Playwright uses its own option instead.",
    ] = True
    sites: Annotated[
        Sequence[str] | None,
        _hosts,
        "Open pages, and send writes and WebSockets, only on these hosts and their subdomains. The profile and a "
        "worker's token may have lists too, and all must allow a host.",
    ] = None
    load_from: Annotated[
        Sequence[str] | None,
        _hosts,
        "Connect only to these hosts, to the sites, and to their subdomains. Without it, pages load from anywhere.",
    ] = None

    def check_together(self) -> None:
        if (self.profile is None) == (self.tag is None):
            raise InvalidInput("Give either a profile's name or a tag.")
        if self.verify_after is not None and self.task is None:
            raise InvalidInput("verify_after needs a task id, by which the task can come back. Give it one.")


DEFAULTS = LeaseOptions()


class Acquire(NamedTuple):
    """A guard's first message. All but the `options` is this host's word, in which a remote worker has no say."""

    options: LeaseOptions
    program: str = ""
    pid: int = 0  # of the worker
    kind: str = "task"  # a `LeaseKind`
    fresh_s: float = 0  # a check is refused if there was one this recently
    public_only: bool = False
    outsider: bool = False
    scope: dict[str, Any] | None = None  # of a remote worker's token
    max_browsers: int | None = None  # of the server that asks


class Recover(NamedTuple):
    """The first message to a process that stands in for a guard that is gone."""

    profile: str
    token: int
    late_mark: str | None  # is entered in the trail as refused
    unresolved: bool  # the task came to settle a doubt, and has not


class TakeTab(NamedTuple):
    """A server's first message to a guard, for a person who wants the tab that a question offers."""

    question: str
    by: str
    outsider: bool = False  # they have a link, and no access token
    public_only: bool = False


class End(NamedTuple):
    """A worker's last word to its guard. Without a cause, the task is done."""

    cause: str | None
    detail: str
