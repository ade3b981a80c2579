from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from profilelease.core import decision
from profilelease.core.leasing import leases
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.writes import classes, duplicates, ledger, outcomes, refusals
from profilelease.host import clock
from profilelease.services.recovery import review
from profilelease.store import rows
from tests.proof import actors, simulation
from tests.proof.actors import Job
from tests.proof.promises import MOVES, Broken, Promises
from tests.proof.simulation import World, simulate, world


def simulate_until_seen(wanted, steps, **options):
    """Any change to the product shifts what a seed does, and some things happen in one fleet in twenty."""
    seen = simulate(first_seed=1, steps=steps, **options)
    while missing := [each for each in wanted if not seen[each]]:
        assert seen["seeds"] < 150, f"never seen: {missing}"
        seen += simulate(first_seed=seen["seeds"] + 1, steps=1, **options)


def test_the_promises_hold_under_every_kind_of_fault():
    faults = [
        "kill",
        "freeze",
        "partition",
        "reboot",
        "clock jump",
        "lost reply",
        "late commit",
        "storage error",
        "late order",
        "never sent",
        "open write",
        "abandoned write",
        "cut write",
    ]
    decided = ["available", "retry", "resume_pending", "manual_review"]
    wanted = [*MOVES, "refused", "fetched", "orders", "page held", "page released"]
    wanted += ["verdict own", "verdict during a check", "check released", "check decided", "check 3"]
    wanted += ["excuse idle", "excuse workers_word", "refusal read_only", "refusal unresolved"]
    wanted += [f"fault {each}" for each in faults] + [f"outcome {each}" for each in decided]
    simulate_until_seen(wanted, steps=30_000)


def test_the_promises_hold_however_the_site_fails():
    wanted = ["confirmed", "ended_incomplete", "refusal duplicate", "verdict own"]
    wanted += [f"fault {each}" for each in (*actors.FAILURES, "late answer")]
    simulate_until_seen(wanted, steps=8000, quiet=True)


def test_a_seed_replays_exactly(monkeypatch):
    monkeypatch.setattr(simulation, "STORMY_STEPS", 1500)

    def history(seed):
        with world(seed, hosts=2) as made:
            made.run()
        return made.history

    assert history(7) == history(7) != history(8)


def without_the_token_check(patch):
    patch.setattr(leases, "holds", lambda s, token: s.profile.lease is not None)


def without_the_gate(patch):
    patch.setattr(World, "gate_is_open", lambda self, heartbeat: True)


def without_waiting_for_the_old_owner(patch):
    patch.setattr(clock, "wait_until", lambda condition, timeout_s: True)


def without_doubt_about_plain_writes(patch):
    patch.setattr(decision, "TABLE", decision.TABLE[:4] + decision.TABLE[5:])


def without_needing_an_answer(patch):
    patch.setattr(ledger.Write, "needs_answer", False)


def without_failing_a_step(patch):
    patch.setattr(outcomes.OwnWrites, "_of_step", lambda *_: iter(()))


def without_failing_other_work(patch):
    patch.setattr(outcomes.OwnWrites, "_of_other_work", lambda *_: iter(()))


def without_doubt_about_a_5xx(patch):
    of_answer = outcomes.of_answer
    patch.setattr(
        outcomes, "of_answer", lambda status: of_answer(200 if status and status >= 500 else status)
    )


def without_refusing_a_second_click(patch):
    patch.setattr(duplicates.Unanswered, "is_duplicate", lambda *_: False)


def without_whole_work_before_done(patch):
    patch.setattr(ledger, "is_whole", lambda _: True)


def without_a_look_before_confirming(patch):
    patch.setattr(actors.Guard, "_check", lambda _: True)


def without_asking_whether_the_worker_was_idle(patch):
    describe = classes.describe
    patch.setattr(
        classes, "describe", lambda request, c, *rest: describe(request, c._replace(idle=True), *rest)
    )


def without_refusals_under_read_only(patch):
    patch.setattr(refusals, "only_reads", lambda *_: True)


def without_refusals_before_resolve(patch):
    patch.setattr(refusals, "may_repeat", lambda *_: False)


def without_verify_after(patch):
    patch.setattr(decision, "wait_to_verify_s", lambda *_: 0)
    patch.setattr(Promises, "_came_to_verify", lambda *_: None)  # so that it is the site that objects
    patch.setattr(Promises, "check_paging", lambda *_: None)


def without_a_limit_on_checks(patch):
    patch.setattr(decision, "MAX_VERIFICATIONS", 100)


def without_the_first_verdict_winning(patch):
    patch.setattr(verdicts, "decision", SimpleNamespace(is_verifying=lambda s: bool(s.profile.lease)))


def without_naming_the_incident(patch):
    resolve = review.resolve
    patch.setattr(
        review,
        "resolve",
        lambda fleet, name, ruling, _, confirmed: resolve(fleet, name, ruling, None, confirmed),
    )


def without_keeping_a_verdict_through_a_crash(patch):
    patch.setattr(incidents, "_is_kept_for_task", lambda lease: False)


def without_releasing_pages(patch):
    release = leases.release

    def release_only(s, token):
        change = release(s, token)
        change.page_at = None
        return change

    patch.setattr(leases, "release", release_only)


def without_holding_pages_back(patch):
    statements = rows.statements
    patch.setattr(rows, "statements", lambda *a: [each for each in statements(*a) if "outbox" not in each[0]])


@pytest.mark.parametrize(
    ("remove", "found", "seed"),
    [
        (without_the_token_check, "2: ", 1),
        (without_doubt_about_plain_writes, "the table says manual_review", 1),
        (without_needing_an_answer, "6: |the table says manual_review", 1),
        (without_asking_whether_the_worker_was_idle, "filled twice|two orders", 1),
        (without_refusals_under_read_only, "from the read-only", 3),
        (without_refusals_before_resolve, "two orders", 2),
        (without_verify_after, "two orders", 2),
        (without_a_limit_on_checks, "a page is|granted a profile in review", 3),
        (without_the_first_verdict_winning, "second verdict", 2),
        (without_keeping_a_verdict_through_a_crash, "the table says resume_pending", 26),
        (without_releasing_pages, "a page is held back", 16),
        (without_holding_pages_back, "not held back", 2),
    ],
)
def test_it_finds_the_bug_when_a_protection_is_removed(monkeypatch, remove, found, seed):
    """Any seed would do for a start. These find theirs soon."""
    remove(monkeypatch)
    with pytest.raises(Broken, match=found) as broken:
        simulate(first_seed=seed, steps=400_000)
    assert "--seed" in broken.value.__notes__[0]


@pytest.mark.parametrize(
    ("remove", "failure", "found"),
    [
        (without_failing_a_step, "rejected", "the site has no order"),
        (without_failing_other_work, "cannot connect", "the site has no order"),
        (without_doubt_about_a_5xx, "5xx before acting", "6: |two orders|the table says manual_review"),
        (without_refusing_a_second_click, "5xx after acting", "two orders"),
        (without_whole_work_before_done, "5xx before acting", "done with its work in doubt"),
        (without_naming_the_incident, "5xx after acting", "two orders|the site has no order"),
        (without_a_look_before_confirming, actors.CONCEALED, "the site has no order"),
    ],
)
def test_it_finds_the_bug_when_a_failing_site_is_not_guarded_against(monkeypatch, remove, failure, found):
    remove(monkeypatch)
    monkeypatch.setattr(actors, "FAILURES", {each: actors.FAILURES[each] for each in (failure, "rejected")})
    with pytest.raises(Broken, match=found):
        simulate(first_seed=1, steps=400_000, quiet=True)


@pytest.fixture
def calm():
    with world(0, hosts=2) as made:
        made.storm = made.failing = 0
        yield made


def run_job(made, host, ref, until=None, **options):
    """Run a job on p0 to its end, or until just after an event. Returns its guard."""
    before = made.promises.counts[until]
    guard = made.deliver(Job(ref, "p0", **options), host, wait_s=60)
    made.run_until(lambda: made.promises.counts[until] > before or not guard.running, until or "the job")
    return guard


def recover_on(made, host):
    made.kernel.later(10, lambda: made.kernel.start(host, "recoverer", lambda: actors.recover(host.fleet)))
    made.run_until(lambda: made.promises.profiles["p0"].lease is None, "the decision")


@pytest.mark.parametrize("remove", [None, without_the_gate, without_waiting_for_the_old_owner])
def test_a_frozen_workers_page_is_silenced_though_the_stores_clock_jumps(calm, monkeypatch, remove):
    here, there = calm.hosts
    if remove:
        remove(monkeypatch)
    run_job(calm, here, "a", until="checkpoint")
    calm.kernel.freeze(next(each for each in calm.kernel.alive.values() if each.role == "worker"))
    calm.store_clock_error_s = 100
    with pytest.raises(Broken, match="the site heard") if remove else nullcontext():
        run_job(calm, there, "a")
        assert calm.site.orders["a"] == 1


# Fixed schedules for rare interleavings.


def test_a_death_before_the_directory_is_made_needs_no_review(calm):
    calm.kernel.kill(run_job(calm, calm.hosts[0], "a", until="granted"))
    recover_on(calm, calm.hosts[0])
    assert calm.promises.profiles["p0"].state == "available"


def test_a_death_before_the_fetch_does_not_publish_that_hosts_old_files(calm):
    here, there = calm.hosts
    run_job(calm, there, "a")
    run_job(calm, here, "b")
    calm.kernel.kill(run_job(calm, there, "c", until="granted"))
    recover_on(calm, there)
    run_job(calm, there, "c")  # the site checks its cookie
    assert calm.site.orders["c"] == 1


def test_a_snapshot_from_the_start_of_a_lease_does_not_hide_its_later_cookies(calm):
    here, there = calm.hosts
    for ref in "ab":  # the first leaves files and no snapshot; the second begins by taking one
        run_job(calm, here, ref, until="done")
        calm.kernel.reboot(here)
        recover_on(calm, there)
    run_job(calm, there, "c")
    assert calm.site.orders["c"] == 1


def test_a_task_without_an_id_gets_a_second_grant_when_the_first_went_unheard(calm):
    host = calm.hosts[0]
    guard = run_job(calm, host, "a", until="granted", named=False)
    host.cut_until = calm.kernel.now + 20
    calm.run_until(lambda: not guard.running, "the job")
    assert (calm.promises.counts["granted"], calm.site.orders["a"]) == (2, 1)
