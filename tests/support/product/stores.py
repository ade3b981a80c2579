"""Looking into the store without starting a process: quick enough to poll."""

import contextlib
import json
from unittest.mock import patch

from profilelease.core.profiles import registry
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.rules import Rule, checked
from profilelease.services import views
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.store import queries, rules
from profilelease.store.database import migration_files


def add(name, **options):
    with Fleet() as fleet:
        registration.add(fleet, name, registration.checked_options(fleet, name, **options))


def configure(name, **fields):
    """Set fields of `Options` as they are stored."""
    with Fleet() as fleet:
        fleet.store.update(name, lambda s: registry.configure(s, fields))


def profile(name):
    """What `show` reports."""
    with Fleet() as fleet:
        return views.profile_view(fleet, fleet.store.read(name))


def trail(name):
    with Fleet() as fleet:
        return queries.events(fleet.store, name)


def rule(risk, pattern, **scope):
    with Fleet() as fleet:
        rules.put(fleet.store, checked(Rule(Risk(risk), pattern, **scope)))


@contextlib.contextmanager
def in_the_first_format():
    """A new store keeps the first schema while today's code fills it.

    That code needs a table and a column, so it is lent them. The first format has checkpoints' data in the tasks.
    """
    first = migration_files()[:1]
    lend = "CREATE TABLE checkpoints (task TEXT PRIMARY KEY, digest TEXT, data TEXT)"
    with patch("profilelease.store.database.migration_files", lambda: first):
        with Fleet() as fleet:
            fleet.store.database.commit([(lend, ()), ("ALTER TABLE tags ADD COLUMN ready_at FLOAT", ())])
        yield
        with Fleet() as fleet:
            database = fleet.store.database
            for key, body, data in database.query(
                "SELECT id, body, data FROM tasks JOIN checkpoints ON task = id"
            ):
                task = json.loads(body)
                task["checkpoint"] = {"name": task["checkpoint"]["name"], "data": data}
                database.commit([("UPDATE tasks SET body = ? WHERE id = ?", (json.dumps(task), key))])
            database.commit([("DROP TABLE checkpoints", ()), ("ALTER TABLE tags DROP COLUMN ready_at", ())])
