"""What a worker reads in its tabs' consoles."""

from tests.support.waiting import until


class Told:
    def __init__(self, worker):
        self._worker = worker
        worker.do("told = []; context.on('console', lambda line: told.append(line.text))")

    @property
    def lines(self):
        """Playwright hears events only during a call, and this one asks nothing of a page."""
        lines = self._worker.do("context.pages[0].wait_for_timeout(1) or told")
        return [line for line in lines if line.startswith("profilelease: ")]

    def wait_for(self, text, what=None):
        return until(lambda: next((line for line in self.lines if text in line), None), what or text)

    def clear(self):
        self._worker.do("told.clear()")
