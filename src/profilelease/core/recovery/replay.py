"""The replay: the frames and actions that a lease keeps for an incident, and their bounds.

The records are stored, so add fields and never rename one. All times are the store's.
"""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from profilelease.core.writes import actions

MAX_FRAMES = 12
MAX_BYTES = 4_000_000  # of all frames together
RECENT_FRAMES = 4  # the latest, which no frame of an earlier write pushes out
MAX_ACTIONS = 100


class Occasion(StrEnum):
    # Why a frame was taken. Where several hold, the first counts.
    LAST = "last"
    WRITE = "write"
    STEP = "step"
    OUTCOME = "outcome"
    PAGE = "page"
    LATER = "later"


class Doing(StrEnum):
    OPEN = "open"
    RELOAD = "reload"
    HISTORY = "history"
    ARRIVE = "arrive"  # the only one that a page may do by itself
    CLICK = "click"
    TYPE = "type"
    ENTER = "enter"
    CHOOSE_FILE = "choose_file"


OF_A_WRITE = (Occasion.WRITE, Occasion.STEP, Occasion.OUTCOME)

# A command -> what it is, if its parameters hold that text.
_COMMANDS = {
    "Page.navigate": (Doing.OPEN, b""),
    "Page.reload": (Doing.RELOAD, b""),
    "Page.navigateToHistoryEntry": (Doing.HISTORY, b""),
    "Input.dispatchMouseEvent": (Doing.CLICK, b'"mousePressed"'),
    "Input.dispatchTouchEvent": (Doing.CLICK, b'"touchStart"'),
    "Input.synthesizeTapGesture": (Doing.CLICK, b""),
    "Input.dispatchKeyEvent": (Doing.ENTER, b'Down"'),  # keyDown or rawKeyDown
    "DOM.setFileInputFiles": (Doing.CHOOSE_FILE, b""),
}


class Frame(Struct, frozen=True):
    at: float
    occasion: Occasion
    url: str | None
    image: str  # its name. Frames that look the same share one
    size_bytes: int


class Action(Struct, frozen=True, omit_defaults=True):
    """It has no text, no count of keys and no position, since each can give a password away."""

    at: float
    doing: Doing
    url: str | None = None


class Replay(Struct, frozen=True):
    frames: tuple[Frame, ...] = ()
    actions: tuple[Action, ...] = ()
    images: dict[str, bytes] = {}  # JPEG, by name

    @classmethod
    def of_screenshot(cls, image: bytes, at: float, url: str | None) -> "Replay":
        """An earlier release kept only that."""
        return cls((Frame(at, Occasion.LAST, url, "", len(image)),), images={"": image})

    def image(self, number: int) -> bytes | None:
        """Frames count from 1."""
        return self.images[self.frames[number - 1].image] if 0 < number <= len(self.frames) else None


def doing_of(method: str, params: bytes) -> Doing | None:
    """What a person would call a CDP command. None for a script, which may as well only read."""
    if actions.is_typing(method, params):
        return None if b'"keyUp"' in params else Doing.TYPE
    doing, sign = _COMMANDS.get(method, (None, b""))
    return doing if sign in params else None


def with_action(kept: tuple[Action, ...], new: Action) -> tuple[Action, ...]:
    """`kept` itself if the last one says it all."""
    last = kept[-1] if kept else None
    goes_on = last and last.doing is new.doing is Doing.TYPE
    as_asked = last and (last.doing, new.doing, last.url) == (Doing.OPEN, Doing.ARRIVE, new.url)
    return kept if goes_on or as_asked else (*kept, new)[-MAX_ACTIONS:]


def with_frame(kept: Sequence[Frame], new: Frame, done: Sequence[Action]) -> tuple[Frame, ...]:
    """The frames of sensitive writes go last, because a task may browse for long between its order and its crash."""
    frames = [*kept, new]
    if kept and kept[-1].occasion is Occasion.LATER and not (done and done[-1].at > kept[-1].at):
        del frames[-2]  # a worker that only waits would fill the replay with one page
    while len(frames) > MAX_FRAMES or sum(frame.size_bytes for frame in frames) > MAX_BYTES:
        ordinary = (n for n, frame in enumerate(frames[:-RECENT_FRAMES]) if frame.occasion not in OF_A_WRITE)
        del frames[next(ordinary, 0)]
    return tuple(frames)
