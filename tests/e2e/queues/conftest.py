import subprocess
import time
import urllib.request

import pytest

from profilelease.core.parsers.cookie_files import parse_cookie_file
from profilelease.guard import import_login
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from tests.support.needs import need
from tests.support.network.loopback import free_port


@pytest.fixture
def start():
    """`subprocess.Popen`, for a process that must not outlive the test."""
    started = []

    def start(command, **options):
        started.append(subprocess.Popen(list(map(str, command)), text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def redis_url(start, tmp_path, monkeypatch):
    port = free_port()
    command = [need("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tmp_path]
    redis = start(command, stdout=subprocess.PIPE)
    assert any("Ready to accept" in line for line in redis.stdout)
    monkeypatch.setenv("REDIS_URL", url := f"redis://127.0.0.1:{port}")
    return url


@pytest.fixture
def accounts(shop, monkeypatch):
    """Add profiles that are logged in to the shop, each under its own name."""
    monkeypatch.setenv("SHOP_URL", shop.url)

    def add(tag, *names, browser="chromium-headless-shell"):
        with Fleet() as fleet:
            for name in names:
                with urllib.request.urlopen(f"{shop.url}/login?account={name}") as response:
                    value = response.headers["Set-Cookie"].split(";")[0].removeprefix("login=")
                login = parse_cookie_file(f"{shop.host} FALSE / FALSE 0 login {value}".encode(), time.time())
                fields = registration.checked_options(fleet, name, tags=[tag], browser=need(browser))
                import_login.add_with_login(fleet, name, fields, login)

    return add
