import os
import shutil
import signal
import sys

import pytest

from profilelease.services.context import Fleet
from tests.support import needs, tiers
from tests.support.files.profiles import make_used_profile
from tests.support.needs import need
from tests.support.services.postgres import database, postgres, postgres_server  # noqa: F401
from tests.support.systems.isolation import keep_to_loopback

TIER = pytest.StashKey[str]()
RUNS = {None: ("basic", "servers"), "basic": ("basic",), "servers": ("servers",), "all": tiers.TIERS}


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=list(filter(None, RUNS)),
        help="basic needs only Chromium, servers is the rest, all adds the long cases. The default is the first two.",
    )


def pytest_configure():
    if os.environ.get("TESTS_MAY_REACH_NETWORK") == "1":
        return
    try:
        keep_to_loopback()
    except OSError as error:
        raise pytest.UsageError(
            f"Cannot keep the tests off the network ({error}), and browsers call their vendors. "
            "Run them as root or where user namespaces are allowed, or set TESTS_MAY_REACH_NETWORK=1."
        ) from None


def pytest_collection_modifyitems(config, items):
    for item in items:
        item.stash[TIER] = tiers.tier_of(item)
    wanted = RUNS[config.getoption("tier")]
    config.hook.pytest_deselected(items=[item for item in items if item.stash[TIER] not in wanted])
    items[:] = [item for item in items if item.stash[TIER] in wanted]
    # The searches are the longest tests. Were they last, one process would run them while the others idled.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/proof/"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs.in_basic_test = item.stash[TIER] == "basic"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips_in_ci((yield))


def _without_skips_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI runs every test, but this one was not run. {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _clean_environment(pytestconfig, tmp_path_factory):
    """Hide the developer's own settings and proxies, from fixtures of every scope."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("PROFILELEASE_") or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        # An installed package has its bytecode. Without it, every guard would compile the source again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # The same for Playwright's driver, which starts anew for each worker that a test has killed.
        patch.setenv("NODE_COMPILE_CACHE", str(tmp_path_factory.mktemp("node")))
        if pytestconfig.getoption("tier") == "basic":
            programs = needs.link_basic_programs(tmp_path_factory.mktemp("programs"))
            patch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), str(programs)]))
        yield


@pytest.fixture(autouse=True, scope="session")
def _children_hear_signals():
    """Under nohup or `&` these are ignored, and children inherit that. They do not inherit a handler."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty PROFILELEASE_HOME, outside `tmp_path`."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PROFILELEASE_HOME", str(path))
    return path


@pytest.fixture
def fleet():
    with Fleet() as fleet:
        yield fleet


@pytest.fixture(scope="module")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture
def shop():
    from tests.support.network.site import Site

    with Site() as site:
        yield site


@pytest.fixture(scope="session")
def _logged_in(tmp_path_factory):
    return make_used_profile(tmp_path_factory.mktemp("logged-in"), program=need("chromium"))


@pytest.fixture
def used(_logged_in, tmp_path):
    """A copy of a real, logged-in profile, at an awkward path."""
    return shutil.copytree(_logged_in, tmp_path / "my prófile #1?", symlinks=True)
