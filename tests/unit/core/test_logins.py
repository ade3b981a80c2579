"""A login's status beside the state machine: the real rules on the real store, with a clock that we move."""

import pytest

from profilelease import Busy, NeedsLogin
from profilelease.core.change import Change
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import admission, leases, progress
from profilelease.core.logins import login_status
from profilelease.core.logins.login_check import Finding, PageState, judge, shows
from profilelease.core.profiles import registry
from profilelease.core.records import Evidence, LoginStatus, Recoverer, Snapshot, StoredCheckpoint
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause, Verdict
from profilelease.core.terms import Terms
from profilelease.services import snapshotting
from profilelease.services.context import new_id
from profilelease.services.views import list_snapshots
from profilelease.store import queries
from tests.support.product import stores
from tests.unit.core.test_tasks import CART, PAY, Play

OK, OUT, UNKNOWN = LoginStatus
CHECK = {"check_url": "https://shop.example/account", "logged_in": "#account"}


def snapshot(number, **marks):
    return Snapshot(
        id=str(number), at=number, clean=True, reason="", files=1, size_bytes=1, added_bytes=1, **marks
    )


class Logins(Play):
    @property
    def profile(self):
        return self.store.read("a").profile

    @property
    def notices(self):
        return len(self.store.database.query("SELECT 1 FROM outbox WHERE incident LIKE 'login:%'"))

    def check(self, status, **wanted):
        self.grant(None, kind=LeaseKind.CHECK, **wanted)
        self.write(leases.check_ended, Finding(status, "It was seen."), True)
        self.release()

    def release(self):
        """With a snapshot of new files."""
        self.write(leases.save_snapshot, snapshot(self.token), True)
        self.write(leases.release)

    def visit(self, **wanted):
        self.grant(None, kind=LeaseKind.WINDOW, **wanted)
        self.write(progress.first_request, "https://shop.example/")

    def log_in(self, succeeded=True):
        self.grant(None, kind=LeaseKind.LOGIN_COMMAND)
        self.write(leases.login_command_ended, succeeded)
        self.write(leases.release)

    def fail(self, url=None, cause=Cause.TASK_FAILED):
        me = Recoverer(id="r", host="h", process=self.fleet.owner().guard)
        change = self.write(incidents.quarantine, Ending(cause), me, new_id())
        return self.update(incidents.decide, change.profile.token, Evidence(last_url=url)).incident

    def keep_for_task(self):
        self.grant()
        self.write(progress.checkpoint, StoredCheckpoint("cart"))
        self.crash()

    def pool(self):
        return queries.free_in_pool(self.store, "pool", 10)


@pytest.fixture
def play():
    stores.add("a", tags=["pool"])
    stores.configure("a", login_url="/login", **CHECK)
    play = Logins()
    yield play
    play.fleet.close()


def test_a_logged_out_profile_leaves_its_pool_until_a_check_passes(play):
    play.check(UNKNOWN)
    assert (play.pool(), play.notices) == (["a"], 0)
    for status in (OUT, UNKNOWN, OUT):
        play.check(status)
        assert (play.pool(), play.notices, play.state) == ([], 1, "available")
        with pytest.raises(NeedsLogin, match="profilelease open a"):
            play.grant()
    play.check(OK)
    assert play.pool() == ["a"]
    assert play.store.database.query("SELECT * FROM logouts") == []


@pytest.mark.parametrize(
    ("url", "cause", "status"),
    [
        ("https://shop.example/login?next=", Cause.TASK_FAILED, OUT),
        ("https://shop.example/cart", Cause.TASK_FAILED, UNKNOWN),
        ("https://shop.example/login", Cause.WORKER_CRASHED, UNKNOWN),
    ],
)
def test_a_task_that_fails_on_the_login_page_has_found_it_logged_out(url, cause, status, play):
    play.grant()
    play.fail(url, cause)
    assert play.profile.login.status is status


def test_being_logged_out_uses_up_neither_attempts_nor_the_time_to_resume(play):
    play.keep_for_task()
    for _ in range(4):
        play.grant()
        assert play.fail("https://shop.example/login").outcome == "resume_pending"
        play.now += 5000
        assert play.update(incidents.give_up_waiting, "late").empty
        play.check(OK)
        assert (play.state, play.profile.resume_by) == ("resume_pending", play.now + 900)


def test_checks_give_a_task_no_more_time_even_if_one_crashes(play):
    play.keep_for_task()
    due_at = play.profile.resume_by
    play.now += 100
    play.check(OK)
    play.grant(None, kind=LeaseKind.CHECK)
    play.crash()
    assert (play.state, play.profile.task, play.profile.resume_by) == ("resume_pending", "t", due_at)


def test_a_review_outlasts_a_repair_and_a_check_holds_up_no_verdict(play):
    incident = play.crash_while_paying()
    play.check(OUT)
    play.log_in()
    assert (play.state, play.profile.incident) == ("manual_review", incident.id)
    play.grant(None, kind=LeaseKind.CHECK)
    play.resolve(Verdict.RESUME)
    play.write(leases.release)
    assert play.state == "resume_pending"


def test_a_look_that_finds_it_logged_out_is_not_one_of_the_three(play):
    play.crash_while_paying()
    play.grant(terms=Terms(verify_after_s=0))
    play.write(leases.login, OUT, "It was seen.")
    assert isinstance(verdicts.unresolved(play.store.read("a")), NeedsLogin)
    play.write(leases.release)
    assert play.store.task("t").verifications == 0


@pytest.mark.parametrize("has_check", [True, False])
def test_a_wrong_password_is_tried_three_times_with_pauses_and_then_a_person_is_told(has_check, play):
    if not has_check:
        stores.configure("a", check_url=None, logged_in=None)
    play.check(OUT)
    for pause_s in login_status.PAUSES_S:
        play.log_in(succeeded=has_check)  # with a check, the command's own word counts for nothing
        if has_check:
            play.check(OUT)
        play.now += pause_s - 1
        with pytest.raises(Busy):
            play.log_in()
        play.now += 1
    assert play.notices == 1
    play.grant(None, kind=LeaseKind.LOGIN_COMMAND)
    play.crash()
    play.check(OUT)
    play.now += 1e6
    with pytest.raises(NeedsLogin, match="3 attempts"):
        play.log_in()
    assert play.notices == 2
    play.update(registry.enable, True)
    play.log_in()


def test_no_attempt_follows_one_that_no_check_has_judged(play):
    play.check(OUT)
    play.log_in()
    play.now += 1000
    play.check(UNKNOWN)
    with pytest.raises(Busy):
        play.log_in()


def test_a_check_that_another_host_has_just_made_is_not_made_again(play):
    play.check(OK)
    play.now += 59
    with pytest.raises(Busy, match="just been checked"):
        play.check(OK, fresh_s=60)
    play.now += 1
    play.check(OK, fresh_s=60)


@pytest.mark.parametrize(
    ("mark", "moves"),
    [
        ((progress.first_request, "https://shop.example/"), True),
        ((progress.checkpoint, StoredCheckpoint("read")), False),
        ((progress.request, CART), False),
        ((progress.begin_step, PAY), False),
    ],
)
def test_only_a_task_that_has_left_nothing_moves(mark, moves, play):
    play.grant()
    play.write(*mark)
    play.fail("https://shop.example/login")
    play.update(admission.let_move, play.store.task("t"))
    assert (play.store.task("t") is None) is moves


@pytest.mark.parametrize("asked", [True, False])
def test_a_resting_profile_is_busy_until_its_time(asked, play):
    stores.configure("a", min_gap_s=0 if asked else 60)
    play.grant()
    if asked:
        play.write(leases.rest, 60, "429")
        play.write(leases.rest, 5, "a shorter one")
    play.write(progress.finish)
    play.write(leases.release)
    play.now += 59
    assert play.pool() == []
    with pytest.raises(Busy, match=r"rests until 1970-01-01 00:17:40 UTC.*(429|min-gap)"):
        play.grant("next")
    play.now += 1
    assert play.pool() == ["a"]
    play.grant("next")


def test_only_the_files_that_a_check_saw_are_marked_and_they_outlast_many_tasks(play):
    play.check(OK)
    good = play.profile.snapshot
    for number in range(14):
        play.grant(f"task-{number}")
        play.write(leases.check_ended, Finding(OK, "Its task goes on afterwards."), False)
        play.write(progress.finish)
        play.release()

    assert [each.id for each in list_snapshots(play.fleet, "a") if each.login is OK] == [good.id]
    dropped, needed = snapshotting.surplus(play.fleet, play.profile)
    assert (len(dropped), good.id in needed) == (9, True)


def test_an_earlier_releases_mark_is_not_shown_but_keeps_its_snapshot_until_a_check_passes(play):
    def store_as_released(s):
        change = Change(s)
        change.snapshot = snapshot(0, login=OK)
        change.note("snapshot")
        return change

    play.update(store_as_released)
    for _ in range(6):
        play.check(UNKNOWN)
    assert {each.login for each in list_snapshots(play.fleet, "a")} == {UNKNOWN}
    assert "0" in snapshotting.surplus(play.fleet, play.profile)[1]
    play.check(OK)
    assert "0" not in snapshotting.surplus(play.fleet, play.profile)[1]


@pytest.mark.parametrize("end", [Logins.release, Logins.crash])
@pytest.mark.parametrize(("by_link", "status"), [(False, UNKNOWN), (True, OUT)])
def test_a_visit_that_no_check_ends_leaves_no_good_status(end, by_link, status, play):
    stores.configure("a", logged_in_text="Ann")
    play.check(OK)
    play.visit(terms=Terms(outsider=by_link))
    end(play)
    assert play.profile.login.status is status


def test_a_new_check_logs_nobody_out_by_inference_until_it_has_passed(play):
    def outcome(inferred):
        return login_status.weighed(play.profile.login, Finding(OUT, "", inferred)).status

    assert outcome(inferred=True) is OUT  # nobody can have logged it in yet
    play.visit()
    play.release()
    assert outcome(inferred=True) is UNKNOWN
    play.check(OK)
    stores.configure("a", logged_in="#new")
    assert (outcome(inferred=True), outcome(inferred=False)) == (UNKNOWN, OUT)
    play.check(OK)
    assert outcome(inferred=True) is OUT


@pytest.mark.parametrize(
    ("page", "text", "is_shown"),
    [
        ("Hello, ANN\xa0 Lee.", "Ann Lee", True),
        ("Ann's orders", "Ann", True),
        ("<ann@shop.example>", "ann", True),
        ("山田様の注文", "山田", True),
        ("Joanne", "Ann", False),
        ("shop-10", "shop-1", False),
        ("Ann-Marie", "Ann", False),
        ("jo.ann@shop.example", "ann@shop.example", False),
    ],
)
def test_the_text_counts_only_as_whole_words(page, text, is_shown):
    assert shows(page, text) is is_shown


LOADED = {"status": 200, "loading": False, "quiet_s": 5}


@pytest.mark.parametrize(
    ("page", "status"),
    [
        ({"found": True, "status": 200, "trouble": "an advert failed"}, OK),
        (LOADED, OUT),
        (LOADED | {"status": 401}, OUT),
        (LOADED | {"status": 403, "asks_to_log_in": True}, OUT),
        (LOADED | {"asks_to_log_in": True, "quiet_s": 2}, OUT),
        (LOADED | {"asks_to_log_in": True, "loading": True}, None),
        (LOADED | {"asks_to_log_in": True, "loading": True, "waited_s": 20}, OUT),
        (LOADED | {"asks_to_log_in": True, "loading": True, "undecided": True, "waited_s": 20}, UNKNOWN),
        (LOADED | {"robot_test": True, "status": 401}, UNKNOWN),
        (LOADED | {"lost_script": "the CDN is down"}, UNKNOWN),
        (LOADED | {"lost_script": "an advert is blocked", "led_to_login": True}, OUT),
        (LOADED | {"found": True, "lacks_text": True}, OUT),
        (LOADED | {"quiet_s": 2}, None),
        (LOADED | {"loading": True}, None),
        (LOADED | {"loading": True, "waited_s": 20}, UNKNOWN),
        (LOADED | {"trouble": "the API answered 503", "asks_to_log_in": True}, UNKNOWN),
        *((LOADED | {"status": code}, UNKNOWN) for code in (403, 404, 429, 500, 503)),
        ({"error": "net::ERR_SOCKS_CONNECTION_FAILED"}, UNKNOWN),
        ({"bad_selector": True}, UNKNOWN),
    ],
)
def test_only_a_page_that_has_loaded_well_shows_a_profile_logged_out(page, status):
    assert (judge(PageState(**page)) or [None])[0] is status
