"""A server that outlives a test, and so cannot use a test's home."""

import contextlib

import pytest

from tests.support.needs import need


@contextlib.contextmanager
def serving_own_home(home, new_server):
    """Yields the home and the server. The settings are changed only while it starts."""
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PROFILELEASE_HOME", str(home))
            patch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))
            server = stack.enter_context(new_server())
        yield home, server


@pytest.fixture
def server(_shared, monkeypatch, quick_browser):
    """Moves the test to its home. A conftest gives `_shared`, from `serving_own_home`."""
    monkeypatch.setenv("PROFILELEASE_HOME", str(_shared[0]))
    return _shared[1]
