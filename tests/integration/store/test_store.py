"""What the store promises, on both databases."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.profiles import registry
from profilelease.core.records import Evidence, Options, Recoverer, StoredCheckpoint
from profilelease.core.recovery import incidents
from profilelease.core.states import Cause
from profilelease.protocol.errors import Busy, LeaseLost, ProfileLeaseError, UnknownProfile
from profilelease.services.context import Fleet, new_id
from profilelease.store import queries
from profilelease.store.database import Conflict, migration_files

pytestmark = pytest.mark.usefixtures("database")

AWKWARD = [
    "a'; DROP TABLE profiles; --",
    "back\\slash\\",
    "100%s ?",
    "$$",
    "B",
    "a-b",
    "a b",
    "ab",
    "é",
    "😀",
    "_",
]


@pytest.fixture
def fleet(database):
    with Fleet() as fleet:
        yield fleet


def addition(fleet, name, **options):
    return registry.add(fleet.store.read(name, or_blank=True), Options(**options))


def add(fleet, *names, **options):
    return fleet.store.commit([addition(fleet, name, **options) for name in names])


def grant(fleet, name, task=None):
    wanted = LeaseRequest(id=new_id(), owner=fleet.owner(), task=task)
    return fleet.store.update(name, lambda s: leases.grant(s, wanted, task and fleet.store.task(task)))


def crash(fleet, name):
    me, ending = (
        Recoverer(id="r", host="h", process=fleet.owner().guard),
        incidents.Ending(Cause.WORKER_CRASHED),
    )
    fleet.store.update(name, lambda s: incidents.quarantine(s, s.profile.token, ending, me, new_id()))
    return fleet.store.update(name, lambda s: incidents.decide(s, s.profile.token, Evidence()))


def racing(count, work):
    def run(number):
        with Fleet() as fleet:
            return work(fleet, number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def test_many_may_create_the_store_at_once():
    found = racing(8, lambda fleet, _: (fleet.store_id, fleet.store.database.schema_version()))
    assert set(found) == {(found[0][0], len(migration_files()))}


def test_a_newer_format_is_refused(fleet):
    fleet.store.database.migrate(len(migration_files()) + 1, "CREATE TABLE novelty (id INTEGER);")
    with pytest.raises(ProfileLeaseError, match=r"newer profilelease.*Upgrade"):
        Fleet()


def test_what_is_written_is_read_back(fleet):
    name, blob = AWKWARD[0], bytes(range(256)) * 400
    add(fleet, name, tags=tuple(AWKWARD), sealed_proxy=b"\0\xff")
    granted = grant(fleet, name, task=AWKWARD[1])
    mark = StoredCheckpoint("'?'", '"\\u0000' + "é'\\\\" * 100_000 + '"')
    fleet.store.update(name, lambda s: progress.checkpoint(s, 1, mark))
    fleet.store.update(name, lambda s: leases.save_jar(s, 1, blob))
    s = fleet.store.read(name)
    assert s.profile == replace(granted.profile, version=4)
    stored = replace(mark, digest=hashlib.sha256(mark.data.encode()).hexdigest())
    assert (s.task.checkpoint, queries.sealed_jar(fleet.store, name)) == (stored, blob)
    assert fleet.store.database.query("SELECT due_at, 1 -? FROM profiles", (-1,)) == [(s.profile.due_at, 2)]


def test_order_is_by_code_point_whatever_the_locale(fleet):
    names = [f"{name}{number}" for name in AWKWARD for number in range(12)]  # enough for a bulk commit
    assert add(fleet, *names, tags=("all",))
    for tag in (None, "all"):
        listed = [""]
        while page := queries.page_of_profiles(fleet.store, tag=tag, after=listed[-1], limit=7):
            listed += [s.profile.name for s in page]
        assert listed[1:] == sorted(names)


def test_a_directory_inside_another_is_found_by_its_prefix(fleet):
    for name, directory in {
        "dash": "/p/a-b/c",
        "inner": "/p/a/~😀",
        "upper": "/p/B/c",
        "wild": "/p/cd/e",
    }.items():
        add(fleet, name, directory=directory)
    found = [
        queries.profile_inside(fleet.store, each) for each in ("/p/a", "/p/b", "/p/c", "/p/c_", "/p/a/~😀")
    ]
    assert found == ["inner", None, None, None, None]


def test_of_many_who_race_for_a_profile_one_gets_it(fleet):
    def attempt(fleet, _):
        try:
            return grant(fleet, "p").profile.token
        except Busy:
            return None

    add(fleet, "p")
    assert list(filter(None, racing(8, attempt))) == [1]


def test_racing_writers_lose_no_update(fleet):
    def count(s):
        change = Change(s)
        change.set(token=s.profile.token + 1)
        change.note("counted")
        return change

    add(fleet, "p")
    racing(4, lambda fleet, _: [fleet.store.update("p", count) for _ in range(20)])
    assert [event.token for event in queries.events(fleet.store, "p")] == list(range(81))


def test_a_change_from_an_old_reading_writes_nothing(fleet):
    add(fleet, "p")
    token = grant(fleet, "p").profile.token
    late = leases.save_jar(fleet.store.read("p"), token, b"late")
    crash(fleet, "p")
    assert not fleet.store.commit([late])
    with pytest.raises(LeaseLost):
        fleet.store.update("p", lambda s: leases.save_jar(s, token, b"late"))
    assert queries.sealed_jar(fleet.store, "p") is None
    assert queries.events(fleet.store, "p")[-1].kind == "refused"


def test_a_task_cannot_be_claimed_for_two_profiles(fleet):
    add(fleet, "p", "q")
    wanted = LeaseRequest(id="c", owner=fleet.owner(), task="t")
    first, second = (leases.grant(fleet.store.read(name), wanted, None) for name in "pq")
    assert (fleet.store.commit([first]), fleet.store.commit([second])) == (True, False)
    assert fleet.store.read("q").profile.lease is None


@pytest.mark.parametrize("others", [1, 100])
@pytest.mark.parametrize("shared", [{"account": "ann"}, {"directory": "/p"}])
def test_a_commit_is_all_or_nothing(fleet, shared, others):
    add(fleet, "p", **shared)
    assert not fleet.store.commit(
        [*(addition(fleet, f"o{n}") for n in range(others)), addition(fleet, "q", **shared)]
    )
    with pytest.raises(UnknownProfile):
        fleet.store.read("o0")


def test_constraints_repeat_the_rules(fleet):
    add(fleet, "p")
    grant(fleet, "p", task="t")
    incident = crash(fleet, "p").incident.id
    for forbidden in (
        "UPDATE profiles SET body = ''",
        "UPDATE profiles SET version = version + 2",
        "UPDATE profiles SET version = version + 1, token = token - 1",
        "UPDATE profiles SET version = version + 1, state = 'unheard_of'",
        "UPDATE tasks SET profile = 'q'",
        "UPDATE incidents SET outcome = 'retry'",
        "UPDATE incidents SET outcome = NULL",
        "UPDATE events SET body = ''",
        f"INSERT INTO events VALUES ('p', 99, 0, 0, 0, 'decided', '{incident}', '')",
        "INSERT INTO rules VALUES ('', '*', '', '', 'unheard_of', NULL, NULL)",
    ):
        with pytest.raises(Conflict):
            fleet.store.database.commit([(forbidden, ())])


def test_a_pool_lists_free_profiles_longest_rested_first(fleet):
    for name in "cab":
        add(fleet, name, tags=("pool",))
    grant(fleet, "a")
    assert queries.free_in_pool(fleet.store, "pool", 10) == ["c", "b"]
    assert queries.worth_checking(fleet.store, fleet.host, "pool") == ["a"]
    assert queries.worth_checking(fleet.store, "another host") == []
