"""A snap is imitated by the link and the script that Ubuntu installs. No test runs snapd."""

import pytest

from profilelease.browsers.builds import find_browser, identify_build
from profilelease.browsers.chromium import command_line
from profilelease.protocol.errors import BrowserUnavailable

PORTS = {"http_port": 1, "unwatched_port": 2, "websocket_port": 3}


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name in ("PATH", "HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.setenv(name, str(tmp_path))

    def install(name, script="echo Chromium 156.0.1.1 snap"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    (tmp_path / "chromium").symlink_to(install("snap"))
    install("chromium-browser", 'exec /snap/bin/chromium "$@"')
    return install


def test_it_is_passed_over_for_any_other_browser(install):
    assert find_browser(None).name == "chromium"
    assert install("google-chrome") == find_browser(None)


@pytest.mark.usefixtures("install")
def test_it_is_refused_where_it_cannot_reach_the_profile(tmp_path):
    build = identify_build(find_browser(None), tmp_path)

    def launch(directory):
        return command_line(
            build, tmp_path / directory, **PORTS, headless=True, launcher_args=[], key_store="basic"
        )

    assert launch("profiles/.shop")[0] == str(build.path)
    for directory in (".local/share/profilelease", "/var/lib/profilelease"):
        with pytest.raises(BrowserUnavailable, match=r"is a snap.*playwright install chromium"):
            launch(directory)
