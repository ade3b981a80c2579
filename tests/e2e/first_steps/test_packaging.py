"""The project as it is installed: offline, into an empty environment. machines/test_matrix.py puts it to work."""

import json
import os
import pty
import re
import shlex
import subprocess
import tomllib
import zipfile
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

import profilelease
from tests.support.needs import ROOT, need
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.systems.installs import PIP, call, install, repository, wheel  # noqa: F401

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):  # noqa: F811
    return install(wheel, tmp_path_factory.mktemp("from-wheel"))


def test_the_wheel_has_every_file_of_the_package(wheel, repository):  # noqa: F811
    source = repository / "src"
    files = {str(p.relative_to(source)) for p in source.rglob("*") if p.is_file() and p.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files


def test_the_base_install_has_no_browser_tool_web_framework_or_driver(from_wheel):
    listing = call(*PIP, "--python", from_wheel / "python", "list", "--format", "json").stdout
    installed = {package["name"].lower() for package in json.loads(listing)}
    extras = {
        re.match(r"[\w-]+", each)[0] for extra in PROJECT["optional-dependencies"].values() for each in extra
    }
    assert "profilelease" in installed
    assert not installed & {*extras, "playwright", "selenium", "starlette", "celery", "redis"}


@pytest.mark.parametrize(
    ("extra", "settings", "command"),
    [
        ("postgres", {"PROFILELEASE_DATABASE": "postgresql://127.0.0.1:1/x"}, ["list"]),
        ("s3", {"PROFILELEASE_SNAPSHOTS": "s3://bucket/x"}, ["add", "p", "--dir", "."]),
        ("web", {}, ["serve"]),
    ],
)
def test_a_missing_extra_is_named_with_the_command_that_adds_it(
    from_wheel, extra, settings, command, tmp_path
):
    (tmp_path / "Local State").write_text("{}")
    done = subprocess.run(
        [from_wheel / "profilelease", *command],
        env=os.environ | settings,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert f"the `{extra}` extra" in done.stderr
    named = shlex.split(done.stderr.partition("Run: ")[2])
    assert named[:4] == ["pip", "--python", str(from_wheel / "python"), "install"]  # it has no pip of its own
    assert set(map(Requirement, named[4:])) == set(map(Requirement, PROJECT["optional-dependencies"][extra]))
    assert "Traceback" not in done.stderr


def test_version():
    assert cli("--version").stdout == f"profilelease {version('profilelease')}\n"


def test_bash_completes_commands_options_and_profile_names(from_wheel, monkeypatch):
    monkeypatch.setenv("PATH", str(from_wheel), prepend=os.pathsep)
    for name in ("shop-1", "shop-2", "support"):
        stores.add(name)
    script = """
        eval "$(_PROFILELEASE_COMPLETE=bash_source profilelease)"
        tab() {
            COMP_WORDS=(profilelease "$@") COMP_CWORD=$# COMPREPLY=()
            _profilelease_completion profilelease
            echo "${COMPREPLY[@]}"
        }
        tab imp; tab import --dr; tab show sh; tab run su
    """
    assert call(need("bash"), "-c", script).stdout == "import\n--dry-run\nshop-1 shop-2\nsupport\n"


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, coloured):
    stores.add("p")
    ours, theirs = pty.openpty()
    subprocess.run(
        [*PROFILELEASE, "list"], stdout=theirs, env=os.environ | {"NO_COLOR": no_color}, timeout=120
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = b""
        while b"available" not in shown:
            shown += terminal.read(4096)
    assert (b"\x1b[" in shown) is coloured


def test_a_lease_is_logged_through_the_logging_module_without_its_secret(caplog, capfd):
    stores.add("p", browser=need("chromium-headless-shell"))
    with caplog.at_level("DEBUG", "profilelease"), profilelease.acquire("p", task="t") as lease:
        pass
    assert [(r.name, r.levelname, r.message.split()[0]) for r in caplog.records] == [
        ("profilelease", "INFO", "acquired"),
        ("profilelease", "INFO", "ended"),
    ]
    assert lease.cdp_url.rsplit("/", 1)[1] not in caplog.text
    assert capfd.readouterr() == ("", "")
