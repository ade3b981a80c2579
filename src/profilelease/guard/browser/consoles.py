"""Telling a worker in its tab's console, which is all that an agent with only a browser's tools can read.

The clients are sent the browser's event for it, and the page has no part. So the site cannot overhear it, and it
arrives while a navigation is held, when a page runs no script.
"""

import time
from typing import Any

from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.writes.activity import Activity

MAX_TOLD = 200  # between two inputs or loads


class Consoles:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._told: set[tuple[str, str]] = set()
        self._since = (0, 0)

    def tell(self, pipe: Pipe, frame: str, text: str, *, is_news: bool) -> None:
        """The tab with that main frame, or else every tab. What a page keeps causing by itself is told once."""
        activity = self._activity
        if (now := (activity.moment.inputs, activity.moment.loads)) != self._since:
            self._since, self._told = now, set()
        if not is_news and ((frame, text) in self._told or len(self._told) >= MAX_TOLD):
            return
        if len(self._told) < MAX_TOLD:
            self._told.add((frame, text))
        # Nobody looks at a new tab that has stayed blank.
        tabs = activity.tab_of(frame if frame in activity.web_tabs else "")
        pipe.report(tabs, _events(f"profilelease: {text}"))


def _events(text: str) -> dict[str, dict[str, Any]]:
    """Playwright and Puppeteer listen to the first. Smaller clients have only the second."""
    now = {"timestamp": time.time() * 1000}
    called = {"type": "error", "args": [{"type": "string", "value": text}], "executionContextId": 0}
    return {
        "Log.entryAdded": {"entry": {"source": "other", "level": "error", "text": text, **now}},
        "Runtime.consoleAPICalled": called | now,
    }
