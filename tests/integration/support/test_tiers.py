"""A test's tier follows from its needs, and a basic test cannot get more than Chromium."""

import contextlib
import functools
import shutil

import pytest

from tests.support import needs
from tests.support.needs import need, need_root
from tests.support.network import proxies
from tests.support.services.postgres import Postgres
from tests.support.tiers import needs_more_than_chromium


@contextlib.contextmanager
def behind_a_decorator():
    yield [need_root() for _ in range(2)]


@pytest.mark.parametrize(
    ("code", "more"),
    [
        (lambda: need("chromium"), False),
        (lambda: need("chromium-headless-shell"), False),
        (lambda: proxies.http_proxy(), False),
        (lambda: need("node"), True),
        (lambda: proxies.https_proxy(), True),
        (lambda: Postgres(), True),
        (functools.partial(behind_a_decorator), True),
    ],
)
def test_a_need_is_found_through_helpers(code, more):
    assert needs_more_than_chromium(code) == more


def test_a_need_that_was_not_found_fails_a_basic_test():
    hidden = "openssl"
    with pytest.raises(pytest.fail.Exception, match="may need only Chromium"):
        need(hidden)


def test_the_basic_path_has_no_other_program(tmp_path):
    needs.link_basic_programs(tmp_path)
    assert [name for name in ("sh", "git", "node", "openssl") if shutil.which(name, path=tmp_path)] == ["sh"]
