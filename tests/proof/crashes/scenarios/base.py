"""What the sweep asks of a scenario."""

import psycopg

from tests.proof.crashes.processes import MODES


class Scenario:
    """`prepare` is called once. Then, for each point, a new process calls `run` and `check` on a new instance."""

    modes = MODES
    calls = ()  # the names of the only calls that count as points, if not all do
    starts_afresh = True  # from a copy of what `prepare` left, and not from what the last point left
    uses_postgres = False
    postgres_url = None  # the sweep sets it

    def __init__(self, root):
        self.root = root

    def prepare(self):
        raise NotImplementedError

    def run(self, tripwire):
        """Do the operation, in a process that arms the tripwire."""
        raise NotImplementedError

    def check(self, tripwire):
        """Recover, and assert what must hold. It may return a word for the outcome."""
        raise NotImplementedError

    @staticmethod
    def check_outcomes(outcomes):
        """After a sweep of every point. The last outcome is that of the run that was not interrupted."""


def assert_old_then_new(outcomes, *, at_least):
    """The operation takes effect at one point, and the sweep struck on both sides of it."""
    old, new = outcomes.count("old"), outcomes.count("new")
    assert outcomes == ["old"] * old + ["new"] * new, outcomes
    assert min(old, new) >= at_least, outcomes


def empty_postgres():
    with psycopg.connect(Scenario.postgres_url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
