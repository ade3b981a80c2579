"""Telling a reload of a sensitive form's answer from a worker that fills in the same form again."""

from profilelease.core.writes.duplicates import MAX_REMEMBERED, NO_BODY, Fingerprint, Submission

# CDP's types of navigation.
NEW = "differentDocument"
HISTORY = "historyDifferentDocument"


class SentForms:
    """The sensitive forms that may have reached their site. A tab's history outlives a step and a task."""

    def __init__(self) -> None:
        self._latest: dict[tuple[bytes, bytes], Submission] = {}  # by message, the oldest first

    def add(self, form: Fingerprint, submission: Submission) -> None:
        # An error page can lose the form's body. Chromium then submits it without one, which may order too.
        for message in (form.message, (form.address, NO_BODY)):
            self._latest.pop(message, None)
            self._latest[message] = submission
        while len(self._latest) > 2 * MAX_REMEMBERED:
            del self._latest[next(iter(self._latest))]

    def find(self, form: Fingerprint) -> Submission | None:
        return self._latest.get(form.message)


def is_resubmission(earlier: Submission, now: Submission, navigation: str | None) -> bool:
    """Of two identical forms. The browser tells the type of a tab's `navigation`, but not of an inner frame's."""
    if navigation:
        return navigation != NEW
    # A shop posts its bank's form again from its own page, to get its cookies. A reload keeps the Referer.
    other_page = all(was != new for was, new in zip(earlier.sender, now.sender, strict=True))
    return now.frame == earlier.frame and now.moment.inputs == earlier.moment.inputs and not other_page
