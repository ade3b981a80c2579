"""Each call to a guard: its parameters, its reply, and who may make it.

A call's name on the wire is that of its class, with a small first letter. A mark's docstring is its row in the manual.
"""

import enum
from collections.abc import Awaitable, Callable
from operator import itemgetter
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Self,
    TypeVar,
    cast,
    dataclass_transform,
    get_args,
)

from profilelease.protocol import results, wire
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import check_name, clip
from profilelease.protocol.wire import Message

R = TypeVar("R")
Handler = Callable[[Any], Awaitable[Any]]

CDP_PREFIX = "ProfileLease."
USED_TAB = f"{CDP_PREFIX}usedTab"  # no mark: a viewer asks the relay which tab the worker works in
ANSWER_WITHIN_S = 600.0
MAX_ANSWER_WITHIN_S = 86_400.0


class By(enum.Flag):
    """Who may make a call."""

    WORKER = enum.auto()  # any: through a `Lease`, from a shell script, over CDP, or through a server
    OUTSIDER = enum.auto()  # a worker that has none of this host's files
    CONNECTION = enum.auto()  # a tool that got its lease from /connect, and is answered by the server
    HOST = enum.auto()  # our own commands and server, on the control socket


CALLS: "dict[str, type[Call[Any]]]" = {}


@dataclass_transform(frozen_default=True)
class Call(tuple[Any, ...], Generic[R]):
    """A record like any `NamedTuple`, which could not say that its reply is an `R`."""

    method: ClassVar[str]
    by: ClassVar[By]
    about_task: ClassVar[bool]  # then it must not race with the change of task
    reply_type: ClassVar[Any]
    _fields: ClassVar[tuple[str, ...]]
    _field_defaults: ClassVar[Message]

    def __init_subclass__(cls, *, by: By, about_task: bool = True) -> None:
        # Not by `namedtuple`, which compiles code for each class while a worker waits for its lease.
        own, cls._fields = vars(cls), tuple(cls.__annotations__)
        cls._field_defaults = {name: own[name] for name in cls._fields if name in own}
        for place, name in enumerate(cls._fields):
            setattr(cls, name, property(itemgetter(place)))
        cls.method = cls.__name__[0].lower() + cls.__name__[1:]
        cls.by, cls.about_task = by, about_task
        (cls.reply_type,) = get_args(own["__orig_bases__"][0])
        CALLS[cls.method] = cls

    def __new__(cls, *values: Any, **named: Any) -> Self:
        given = cls._field_defaults | dict(zip(cls._fields, values, strict=False)) | named
        return super().__new__(cls, [given[name] for name in cls._fields])

    @classmethod
    def answered_by(cls, handler: Callable[[Self], Awaitable[R]]) -> tuple[type[Self], Handler]:
        """A row of the guard's table, in which mypy holds the handler to this call and its reply."""
        return cls, handler

    @property
    def waits_s(self) -> float:
        """How much longer than any other call its reply may take."""
        return 0.0

    def params(self) -> Message:
        left_out = _optional(type(self))
        return {
            name: value for name, value in wire.dump(self).items() if not (value is None and name in left_out)
        }

    def load_reply(self, told: Message) -> R:
        if self.reply_type in (None, Message):
            return cast(R, None if self.reply_type is None else told)
        return cast(R, wire.load(self.reply_type, told, reply=True))


def made_by(callers: By) -> list[type[Call[Any]]]:
    return [kind for kind in CALLS.values() if kind.by in callers]


def load(method: str, params: Any, callers: By) -> Call[Any]:
    """The call that was sent, if it is whole and one of `callers` may make it."""
    if (kind := CALLS.get(method)) is None or kind.by not in callers:
        methods = ", ".join(each.method for each in made_by(callers & ~By.HOST))
        raise InvalidInput(f"ProfileLease has the methods {methods}, each with an object.")
    call = wire.load(kind, params, method)
    for name in _optional(kind):
        # A look at the site that finds nothing gives null, so `confirmed: null` must not pass for "did not look".
        if params.get(name, ...) is None:
            raise InvalidInput(f"`{name}` is null. Give it a value, or leave it out.")
    return call


def _optional(kind: type[Call[Any]]) -> list[str]:
    return [name for name, field in wire.fields(kind).items() if field.nullable and field.default is None]


def _name(kind: str) -> Callable[[str, object], str]:
    return lambda _, text: check_name(kind, text)


def _reason(advice: str) -> Callable[[str, object], str]:
    def check(name: str, text: object) -> str:
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput(f"That needs a {name}, as text. Say {advice}.")
        return clip(text)

    return check


# The marks


class GetLease(Call[results.Summary], by=By.WORKER, about_task=False):
    """Says where the task stands. `finished` lists its finished steps, or only `step`."""

    step: str | None = None


class Checkpoint(Call[None], by=By.WORKER):
    """Marks that all before this is finished."""

    name: Annotated[str, _name("checkpoint's name")]
    data: Any = None


class BeginStep(Call[None], by=By.WORKER):
    """Begins a step."""

    name: Annotated[str, _name("step's name")]
    sensitive: bool = False
    repeatable: bool = False


class WaitForWrites(Call[None], by=By.WORKER):
    """Waits as the end of a sensitive step does, and takes what the step sends afterwards for a look at the site."""


class EndStep(Call[None], by=By.WORKER):
    """Ends a step. Give `confirmed` if you have looked for a sensitive step's effect."""

    name: Annotated[str, _name("step's name")]
    ok: bool = True
    confirmed: bool | None = None


class Resolve(Call[None], by=By.WORKER):
    """Settles the doubt by what the site shows."""

    went_through: bool
    note: str = ""


class Flag(Call[None], by=By.WORKER):
    """Sends the profile to review when the lease ends."""

    reason: Annotated[str, _reason("what the reviewer should look at")]


class LoggedOut(Call[None], by=By.WORKER):
    """Takes the profile out of use. The answer is always the error `NeedsLogin`."""

    reason: Annotated[str, _reason("what the page showed")]


class Rest(Call[None], by=By.WORKER, about_task=False):
    """Gives the profile no further task for that long."""

    seconds: Annotated[float, wire.Seconds()]
    reason: Annotated[str, _reason("what the site answered")]


class NextTask(Call[results.Summary], by=By.WORKER):
    """Records the present task as done, and begins `task`, which may be null."""

    task: Annotated[str | None, "Give the next task's id, or null for none.", _name("task")]


class Denied(NamedTuple):
    denials: tuple[results.Denial, ...]


class Denials(Call[Denied], by=By.WORKER, about_task=False):
    """Lists the task's writes that waited for approval and never left."""


class BeginChat(Call[None], by=By.WORKER):
    """Says that an agent's chat holds this lease, and gives it back after `idle` seconds. `mcp` does that."""

    id: Annotated[str, _name("chat's id")]
    idle: Annotated[float, wire.Seconds()]


class BeginCall(Call[results.Report], by=By.WORKER):
    """Says that the chat's scripts are its agent's work until the next report. The reply says what waits."""


class GetReport(Call[results.Report], by=By.WORKER):
    """Says what the chat has sent since the last report, which then needs no review. `peek` says only what waits."""

    peek: bool = False


class Ask(Call[results.Answer], by=By.WORKER):
    """Waits for a person, who types a `reply` or else gets the task's tab. Without one, the error is `NoAnswer`."""

    message: Annotated[str, _reason("what the person is to do")]
    reply: bool = False
    within: Annotated[float, wire.Seconds(1, MAX_ANSWER_WITHIN_S)] = ANSWER_WITHIN_S

    @property
    def waits_s(self) -> float:
        is_valid = isinstance(self.within, int | float) and 0 < self.within <= MAX_ANSWER_WITHIN_S
        return self.within if is_valid else 0.0  # the guard says what is wrong with it


class StopAsking(Call[None], by=By.WORKER, about_task=False):
    """Withdraws the question that waits, if one does."""


class Finish(Call[Message], by=By.CONNECTION):
    """Ends a lease from `/connect`, and records its task as done. No other lease has this method."""


class Fail(Call[Message], by=By.CONNECTION):
    """Ends such a lease as failed, and answers with the decision. `detail` is stored, so put no secret in it."""

    detail: str = ""


# An outsider's files. `data` is in base64.


class Uploaded(NamedTuple):
    file: str


class Upload(Call[Uploaded], by=By.OUTSIDER, about_task=False):
    """`name` begins a file, and `file` adds to one. Give the result to the browser in place of a path."""

    name: str | None = None
    file: str | None = None
    data: str = ""


class Chunk(NamedTuple):
    data: str
    eof: bool


class Download(Call[Chunk], by=By.OUTSIDER, about_task=False):
    """Reads up to 2 MiB. `file` is the `guid` of a `Browser.downloadProgress` event that says `completed`."""

    file: str
    offset: int = 0


class RemoveFile(Call[None], by=By.OUTSIDER, about_task=False):
    """Frees the room of an upload or a download."""

    file: str


# Our own


class Describe(Call[results.Grant], by=By.HOST):
    """The grant, for a process that `run` has started."""


class Adopt(Call[None], by=By.HOST):
    """`run` names its program, whose freezing must stop the heartbeat too."""

    pid: int


class Presence(Call[None], by=By.HOST):
    """A server says when it last heard its remote worker, and which of that one's processes have gone."""

    heard_s: float
    absent: tuple[str, ...]


class Drain(Call[None], by=By.HOST):
    """The server is stopping. No further task begins, and a sensitive step only for `steps_s` more."""

    steps_s: float


class RemoteMark(Call[Message], by=By.HOST):
    """What a remote worker sent, unread. The guard takes it as a worker's, so it reaches none of our own calls."""

    name: str
    body: Any
    caller: str | None = None

    @property
    def waits_s(self) -> float:
        asks = self.name == Ask.method and isinstance(self.body, dict)
        return Ask("", within=self.body.get("within", ANSWER_WITHIN_S)).waits_s if asks else 0.0


class Place(NamedTuple):
    path: str
    size_bytes: int


class MakeRoom(Call[Place], by=By.HOST):
    """For that many bytes of an upload, from `offset`. The server appends those past the size in the reply."""

    file: str
    offset: int
    size_bytes: int


class FindDownload(Call[Place], by=By.HOST):
    """For the server, which reads it from `offset`."""

    file: str
    offset: int


class Finding(NamedTuple):
    status: str  # a `LoginStatus`
    reason: str


class CheckLogin(Call[Finding], by=By.HOST):
    """Runs the profile's check, and records what it found. The page stays open, as the lease ends next."""


class LoginCommandEnded(Call[None], by=By.HOST):
    succeeded: bool


class Unanswered(NamedTuple):
    writes: tuple[str, ...]
    reads: tuple[str, ...]  # of a person's pages
    settled: bool


class UnansweredWrites(Call[Unanswered], by=By.HOST):
    """They are settled only after a look at which none ended: an answer may cause the next write."""


class Awaited(NamedTuple):
    awaits: bool


class AwaitsSite(Call[Awaited], by=By.HOST):
    """Is a page still loading, or a write not settled?"""


class Window(Call[None], by=By.HOST):
    """Opens the browser for a person, and returns when they have closed it."""

    url: str | None
