"""The kinds of lease. All that depends on the kind is a column of `POLICIES`. Standard library only."""

from enum import StrEnum
from typing import Literal, NamedTuple

from profilelease.core.states import State

MAX_CHECK_S = 120.0  # a browser's start, the page, and its last writes
MAX_LIVE_BROWSER_S = 4 * 3600
MAX_LOGIN_COMMAND_S = 300.0  # for one attempt


class LeaseKind(StrEnum):
    TASK = "task"
    WINDOW = "window"
    LIVE_BROWSER = "live_browser"
    LEARN = "learn"
    CHECK = "check"
    LOGIN_COMMAND = "login_command"
    MAINTENANCE = "maintenance"

    @property
    def policy(self) -> "Policy":
        return POLICIES[self]


class Purpose(StrEnum):
    # What the trail and the reports call a lease.
    TASK = "task"
    VISIT = "visit"
    LOGIN = "login"
    LEARNING = "learning"
    MAINTENANCE = "upkeep"


class Policy(NamedTuple):
    summary: str
    purpose: Purpose
    granted_from: tuple[State, ...] = (State.AVAILABLE, State.RESUME_PENDING, State.MANUAL_REVIEW)
    browser: Literal["headless", "window", "either"] | None = "headless"
    max_runtime_s: float | None = None  # None: its holder says
    has_task: bool = False  # only a task is refused by a profile that is disabled, logged out or in review
    by_person: bool = False  # who may change the login, and type a password that nobody is to watch
    respects_rest: bool = False
    lets_tasks_go_first: bool = False  # and keeps no place in the line
    sends_in_doubt: bool = False  # during a review, a click may repeat a write that is in doubt
    adopts_identity: bool = False
    allows_verdict: bool = False  # a review can end while it lasts
    is_login_attempt: bool = False  # it counts towards the few that an account is allowed


POLICIES = {
    LeaseKind.TASK: Policy(
        "A worker does a task",
        Purpose.TASK,
        granted_from=(State.AVAILABLE,),  # its own task also resumes or verifies it
        browser="either",
        has_task=True,
        respects_rest=True,
        adopts_identity=True,
        allows_verdict=True,
    ),
    LeaseKind.WINDOW: Policy(
        "A person uses `open`",
        Purpose.VISIT,
        browser="window",
        max_runtime_s=12 * 3600,
        by_person=True,
        sends_in_doubt=True,
        adopts_identity=True,
    ),
    LeaseKind.LIVE_BROWSER: Policy(
        "A person uses the console or a login link",
        Purpose.VISIT,
        max_runtime_s=MAX_LIVE_BROWSER_S + 90 + MAX_CHECK_S,  # it closes, awaits the site, and is checked
        by_person=True,
        sends_in_doubt=True,
        adopts_identity=True,
    ),
    LeaseKind.LEARN: Policy(
        "Pages are left to themselves, to see what they send",
        Purpose.LEARNING,
        max_runtime_s=3600,
        respects_rest=True,
    ),
    LeaseKind.CHECK: Policy(
        "The check page is loaded",
        Purpose.LOGIN,
        max_runtime_s=MAX_CHECK_S,
        respects_rest=True,
        lets_tasks_go_first=True,
        allows_verdict=True,
    ),
    LeaseKind.LOGIN_COMMAND: Policy(
        "Your command logs in",
        Purpose.LOGIN,
        max_runtime_s=MAX_LOGIN_COMMAND_S + 60,  # the command is ended first: running out is an incident
        respects_rest=True,
        lets_tasks_go_first=True,
        adopts_identity=True,
        allows_verdict=True,
        is_login_attempt=True,
    ),
    LeaseKind.MAINTENANCE: Policy(
        "The files are worked on, as by a restore",
        Purpose.MAINTENANCE,
        granted_from=(State.AVAILABLE, State.MANUAL_REVIEW),
        browser=None,
    ),
}
