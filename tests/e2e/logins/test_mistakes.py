"""Ways of ending up logged out, of which the user is told."""

import os
import shlex
import subprocess

import pytest

import profilelease
from tests.e2e.logins.leases import warnings
from tests.support.clients.tools import cdp
from tests.support.product import stores
from tests.support.product.commands import cli


def test_a_new_context_is_warned_of_once(quick_browser, shop, caplog):
    stores.add("p")
    with profilelease.acquire("p") as lease, cdp(lease) as browser:
        browser.visit(shop.url)
    assert "contexts[0]" not in caplog.text

    with profilelease.acquire("p") as lease, cdp(lease) as browser:
        for _ in range(2):
            assert "result" in browser.send("Target.createBrowserContext")
    [warning] = warnings("logged_out_context")
    assert "browser.contexts[0].new_page()" in warning
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize("place", [".config/google-chrome", "Library/Application Support/Google/Chrome"])
def test_chromes_everyday_directory_is_refused_with_a_copy_that_works(tmp_path, monkeypatch, place):
    monkeypatch.setenv("HOME", str(tmp_path))
    (everyday := tmp_path / place).mkdir(parents=True)
    (everyday / "Local State").write_text("{}")
    (tmp_path / "link").symlink_to(everyday)

    refusal = cli("add", "p", "--dir", tmp_path / "link", code=2).stderr
    assert os.listdir(everyday) == ["Local State"]
    command = shlex.split(refusal.split("`")[1])
    subprocess.run(command, check=True)
    cli("add", "p", "--dir", command[-1])
    assert "Local State" in os.listdir(stores.profile("p").directory)
