"""The replay's place in an incident's timeline."""

from collections.abc import Sequence
from itertools import takewhile

from profilelease.core.records import Incident
from profilelease.core.recovery.replay import Doing, Frame, Occasion, Replay
from profilelease.core.recovery.timeline import Entry

OCCASIONS = {
    Occasion.LAST: "the last that was seen",
    Occasion.WRITE: "as a sensitive write was sent",
    Occasion.STEP: "as a sensitive step began",
    Occasion.OUTCOME: "after a sensitive write",
    Occasion.PAGE: "a new page",
    Occasion.LATER: "as the work went on",
}
DOINGS = {
    Doing.OPEN: "Opened",
    Doing.RELOAD: "Reloaded",
    Doing.HISTORY: "Went back or forward",
    Doing.ARRIVE: "Arrived at",
    Doing.CLICK: "Clicked",
    Doing.TYPE: "Typed",
    Doing.ENTER: "Pressed Enter",
    Doing.CHOOSE_FILE: "Chose a file",
}


def opening_frame(incident: Incident, entries: Sequence[Entry], frames: Sequence[Frame]) -> int | None:
    """The number of the frame that shows the doubt. With no doubt, it is the last."""
    weighty = [write.at for write in incident.evidence.writes if write.weighty]
    at = max(weighty or [entry.at for entry in entries if entry.doubtful], default=None)
    if at is None or not frames:
        return len(frames) or None
    return max(sum(frame.at <= at for frame in frames), 1)


def merged(entries: Sequence[Entry], replay: Replay) -> list[Entry]:
    """The timeline with the replay in it. A frame's subject is its number."""
    frames = (
        Entry(frame.at, "frame", "Frame", str(number), OCCASIONS[frame.occasion])
        for number, frame in enumerate(replay.frames, 1)
    )
    done = (Entry(each.at, "action", DOINGS[each.doing], each.url or "") for each in replay.actions)
    return sorted([*entries, *done, *frames], key=lambda entry: entry.at)


def after_frame(entries: Sequence[Entry], number: int) -> list[Entry]:
    """What happened until the next frame, or until the lease ended."""
    start = [n for n, entry in enumerate(entries) if entry.kind == "frame"][number - 1] + 1
    return list(
        takewhile(lambda entry: entry.kind not in ("frame", "quarantined", "decided"), entries[start:])
    )
