"""What a test needs from the machine. A lack skips the test; in CI, conftest.py fails every skip."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from profilelease.browsers.builds import find_browser
from profilelease.core.errors import BrowserUnavailable

ROOT = Path(__file__).parents[2]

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
OTHER_SOURCES = {"weed": "scripts/setup test (it needs micromamba)"}


def need(program):
    """Return the program's path, as a string."""
    folders = [
        *os.get_exec_path(),
        ROOT / ".tools/bin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        "/usr/sbin",
    ]
    if path := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return path
    if program == "chromium":  # under another name, or Playwright's download
        with suppress(BrowserUnavailable):
            return str(find_browser(None))
    command = OTHER_SOURCES.get(program, f"apt-get install {PACKAGES.get(program, program)}")
    pytest.skip(f"{program} is missing. Install it with: {command}")


def need_node_package(name):
    """Return the folder of one of the packages in examples/package.json."""
    need("node")
    if not (folder := ROOT / "examples/node_modules" / name).is_dir():
        pytest.skip(f"{name} is missing. Install it with: scripts/setup test")
    return folder


def need_wheels():
    """Return a folder from which `pip install --no-index --find-links` can build and install the project."""
    if not any((folder := ROOT / ".tools/wheels").glob("*.whl")):
        pytest.skip("The wheels for offline installs are missing. Fetch them with: scripts/setup test")
    return folder


def need_root():
    if os.geteuid() != 0:
        pytest.skip("This test makes namespaces or changes user, so it runs only as root.")
