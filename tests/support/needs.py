"""What a test needs from the machine. A lack skips the test; in CI, conftest.py fails every skip.

A basic test may need only Chromium. If it asks for more it fails, even on a machine that has more.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from profilelease.browsers.builds import find_browser
from profilelease.protocol.errors import BrowserUnavailable

ROOT = next(folder for folder in Path(__file__).parents if (folder / "pyproject.toml").exists())

SHELL = "chromium-headless-shell"
# What every Linux has. The scripts that start Chromium call many of these.
STANDARD_PROGRAMS = """
    awk basename bash cat chmod cp cut date dirname echo env expr false find findmnt getconf grep gzip head id kill
    ln ls mkdir mktemp mv printenv printf readlink realpath rm sed setpriv sh sleep sort stat tail tar test touch
    tr true uname wc which
""".split()  # noqa: SIM905
BASIC_PROGRAMS = {"chromium", SHELL, *STANDARD_PROGRAMS}

in_basic_test = False  # conftest.py sets it

# Debian's package for each program that is not named after it.
PACKAGES = {
    "Xvfb": "xvfb",
    "age-keygen": "age",
    "chromedriver": "chromium-driver",
    "etcd": "etcd-server",
    "initdb": "postgresql",
    "ip": "iproute2",
    "nft": "nftables",
    "node": "nodejs",
    "npx": "npm",
    "pg_ctl": "postgresql",
    "postgres": "postgresql",
    "promtool": "prometheus",
    "psql": "postgresql",
    "redis-cli": "redis-server",
    "ss": "iproute2",
    "unshare": "util-linux",
    "xvfb-run": "xvfb xauth",
}
OTHER_SOURCES = dict.fromkeys(["temporal", "weed"], "scripts/setup test-servers (it needs micromamba)")


def need(program):
    """Return the program's path, as a string. A basic test gets Chromium if there is no headless shell."""
    if program not in BASIC_PROGRAMS:
        _refuse_if_basic(program)
    if path := _find(program) or (program == SHELL and in_basic_test and _find("chromium")):
        return path
    command = OTHER_SOURCES.get(program, f"apt-get install {PACKAGES.get(program, program)}")
    pytest.skip(f"{program} is missing. Install it with: {command}")


def need_installed(path, title, target="test-servers"):
    """Return the path of something that scripts/setup installs."""
    _refuse_if_basic(title)
    if not path.exists():
        pytest.skip(f"{title} is missing. Install it with: scripts/setup {target}")
    return path


def need_node_package(name):
    """Return the folder of one of the packages in examples/package.json."""
    need("node")
    return need_installed(ROOT / "examples/node_modules" / name, name)


def need_wheels():
    """Return a folder from which `pip install --no-index --find-links` can build and install the project."""
    return need_installed(ROOT / ".tools/wheels/.ready", "The set of wheels for offline installs").parent


def need_root():
    _refuse_if_basic("root")
    if os.geteuid() != 0:
        pytest.skip("This test makes namespaces or changes user, so it runs only as root.")


def link_basic_programs(folder):
    """Make `folder` a PATH on which a program that is started without `need` is missing too."""
    for program in filter(None, map(_find, BASIC_PROGRAMS)):
        with suppress(FileExistsError):  # where the shell is the only Chromium
            (folder / Path(program).name).symlink_to(program)
    return folder


def _find(program):
    folders = [
        *os.get_exec_path(),
        ROOT / ".tools/bin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        "/usr/sbin",
    ]
    path = shutil.which(program, path=os.pathsep.join(map(str, folders)))
    if program == "chromium" and not path:  # under another name, or Playwright's download
        with suppress(BrowserUnavailable):
            return str(find_browser(None))
    return path


def _refuse_if_basic(what):
    if in_basic_test:
        pytest.fail(f"A basic test may need only Chromium, but this one needs {what}. Mark it with SERVERS.")
