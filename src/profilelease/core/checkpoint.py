"""The one record that workers see. It needs only the standard library, as the client does."""

from typing import Any, NamedTuple


class Checkpoint(NamedTuple):
    """The place from which a task may safely continue."""

    name: str
    data: Any = None
