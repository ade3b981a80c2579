import random
import time

import pytest

from profilelease.browsers import native_locks
from profilelease.browsers.inspection import inspect
from profilelease.core.health import Condition
from tests.support.needs import need
from tests.support.profiles import Pages, chromium


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("program", "kills"), [("chromium", 50), ("chromium-headless-shell", 10)])
def test_a_healthy_profile_killed_at_any_moment_is_never_called_damaged(tmp_path, program, kills):
    moments = random.Random(program)
    with Pages() as pages:
        for kill in range(kills):
            directory = tmp_path / str(
                kill // 10
            )  # some kills meet a first start, most an earlier kill's files
            directory.mkdir(exist_ok=True)
            with chromium(directory, program=need(program)) as browser:
                if kill % 5:
                    browser.visit(pages, "/busy")
                time.sleep(moments.uniform(0, 1))
            for deep in (False, True):
                diagnosis = inspect(directory, deep=deep)
                assert diagnosis.condition in (Condition.FREE, Condition.STALE), (kill, diagnosis)
            native_locks.move_aside(directory)
    assert list(tmp_path.glob("*/Default/IndexedDB/*/*.log")), "the page wrote nothing"
