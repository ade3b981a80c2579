"""A profile's name or a task's id as a part of the console's addresses."""

from urllib.parse import quote, unquote

# Clients resolve these two as folders, even when they are encoded.
_DOT_SEGMENTS = {".": ".;", "..": "..;"}
_DOT_NAMES = {segment: name for name, segment in _DOT_SEGMENTS.items()}


def profile_path(name: str) -> str:
    return f"/profiles/{_segment(name)}"


def task_path(task_id: str) -> str:
    return f"/tasks/{_segment(task_id)}"


def _segment(name: str) -> str:
    return _DOT_SEGMENTS.get(name) or quote(name, safe="")


def name_in(segment: str) -> str:
    return _DOT_NAMES.get(segment) or unquote(segment)
