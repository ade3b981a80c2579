import pytest

from profilelease.core.writes.duplicates import Attempt, Moment, Submission, fingerprint_of
from profilelease.core.writes.ledger import Ledger, Risk, Step, Write, WriteOutcome
from profilelease.core.writes.operations import Body
from profilelease.core.writes.polls import HELD_S, MAX_REMEMBERED, REPEATS_WITHIN_S, Polls
from profilelease.core.writes.requests import Request

URL = "https://shop.example/bus"
NO_LEDGER = Ledger()


class Page:
    def __init__(self, *, untouched=True, inputs=0, for_task=False):
        self.polls, self.now_s = Polls(for_task=for_task), 0.0
        self.untouched, self.moment = untouched, Moment(inputs, inputs)

    def send(self, body=b"news", *, whole=True, risk=Risk.PLAIN, steps=()):
        write = Write(method="POST", url=URL, risk=risk, why="", steps=steps)
        sent = Submission("tab", self.moment, after_input=bool(self.moment.inputs))
        self.attempt = Attempt(write, fingerprint_of(Request("POST", URL), {}, Body(body, whole)), sent)
        self.run = self.polls.sent(self.attempt, self.now_s, untouched=self.untouched)

    def accept(self, held_s=HELD_S):
        self.now_s += held_s
        self.polls.accepted(self.attempt, self.run, held_s, self.moment, self.now_s)

    def stay_open(self, bodies=(b"news",) * 5, held_s=HELD_S, between=lambda page: None, **facts):
        """Whether each may, as 1 or 0."""
        found = ""
        for body in bodies:
            self.send(body, **facts)
            found += str(int(self.polls.may_stay_open(self.run, self.moment, NO_LEDGER)))
            self.accept(held_s)
            between(self)
        return found


def act(page):
    page.moment = page.moment._replace(actions=page.moment.actions + 1)


def click(page):
    page.moment = Moment(page.moment.actions + 1, page.moment.inputs + 1)


def pause(page):
    page.now_s += 2 * REPEATS_WITHIN_S


@pytest.mark.parametrize(
    ("page", "steps", "first_time", "next_time"),
    [
        ({}, (), "01111", "11111"),
        ({"untouched": False}, (), "00011", "01111"),
        ({"untouched": False, "inputs": 1}, (), "00011", "00011"),
        ({}, ("pay",), "00000", "00000"),
    ],
)
def test_what_the_worker_may_have_begun_takes_longer_to_pass_for_a_poll(page, steps, first_time, next_time):
    page = Page(**page)
    assert page.stay_open(steps=steps) == first_time
    pause(page)
    assert page.stay_open(steps=steps) == next_time


@pytest.mark.parametrize(("page", "followed"), [({}, 3), ({"untouched": False}, 12), ({"inputs": 1}, 12)])
def test_a_task_needs_more_repeats(page, followed):
    assert Page(for_task=True, **page).stay_open([b"news"] * (followed + 1)) == "0" * followed + "1"


@pytest.mark.parametrize(
    "facts",
    [
        {"bodies": [b"%d" % n for n in range(5)]},
        {"held_s": HELD_S / 2},
        {"between": act},
        {"between": pause},
        {"whole": False},
        {"risk": Risk.SENSITIVE},
    ],
    ids=lambda facts: next(iter(facts)),
)
def test_these_are_no_polls(facts):
    assert Page().stay_open(**facts) == "00000"


@pytest.mark.parametrize(("between", "may_stay_open"), [(act, "1"), (click, "0")])
def test_a_known_poll_goes_on_after_one_that_nobody_followed(between, may_stay_open):
    page = Page(for_task=True)
    page.stay_open()
    page.untouched = False
    pause(page)
    page.polls.left_unfollowed(page.attempt)
    between(page)
    assert page.stay_open([b"news"]) == may_stay_open
    pause(page)
    assert page.stay_open([b"news"]) == "0"


def test_input_that_has_sent_nothing_else_is_waited_for():
    page = Page()
    page.stay_open()
    page.send()
    poll = page.run
    click(page)
    assert not page.polls.may_stay_open(poll, page.moment, NO_LEDGER)
    page.send()
    assert not page.polls.may_stay_open(page.run, page.moment, NO_LEDGER)
    page.send(b"save")
    page.accept()
    assert page.polls.may_stay_open(poll, page.moment, NO_LEDGER)


@pytest.mark.parametrize(
    ("url", "outcome", "may"),
    [
        ("https://shop.example/order", WriteOutcome.ACCEPTED, True),
        ("https://shop.example/order", WriteOutcome.REJECTED, False),
        ("https://shop.example/order", None, False),
        ("https://bank.example/order", WriteOutcome.ACCEPTED, False),
    ],
)
def test_a_sensitive_step_needs_a_write_that_vouches_for_the_poll(url, outcome, may):
    page = Page()
    page.stay_open()
    order = Write(method="POST", url=url, risk=Risk.SENSITIVE, why="", steps=("pay",), outcome=outcome)
    book = Ledger(running=(Step("pay", sensitive=True),), writes=(order,))
    assert page.polls.may_stay_open(page.run, page.moment, book) is may


def test_the_oldest_polls_are_forgotten():
    page = Page()
    for number in range(MAX_REMEMBERED + 1):
        assert page.stay_open([b"%d" % number] * 2) == "01"
    assert page.stay_open([b"1", b"0"]) == "10"
