"""The project is installed outside the checkout on each kind of machine, and recovers a crash there.

`make test-servers` runs the rows that name a `quick` source. `make matrix` runs every row from both.
"""

import os
import re
import subprocess
import sys
import tomllib
from typing import NamedTuple

import httpx
import pytest

from profilelease.services.context import new_id
from tests.support.needs import ROOT, need_installed
from tests.support.services.s3 import shared_s3
from tests.support.systems.installs import install, repository, wheel  # noqa: F401
from tests.support.systems.machines import Machine
from tests.support.tiers import LONG

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CLAIMED = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
OLDEST, NEWEST = CLAIMED[0], CLAIMED[-1]


class Row(NamedTuple):
    machine: Machine = Machine()
    python: str | None = None  # a version of conda-forge's, or else the tests' own
    wheels: str = "wheels"
    fleet: bool = False  # with every extra: PostgreSQL, S3 and the console
    quick: str | None = None


ROWS = {
    "conda-forge": Row(python=OLDEST, quick="wheel"),
    "oldest Python": Row(python=OLDEST, fleet=True),
    "newest Python": Row(python=NEWEST, fleet=True),
    "lowest dependencies": Row(python=OLDEST, wheels="lowest-wheels", fleet=True),
    "not root": Row(Machine(root=False)),
    "no user namespaces": Row(Machine(root=False, user_namespaces=False)),
    "pid 1": Row(Machine(first_process=True)),
    "default container": Row(Machine(root=False, user_namespaces=False, first_process=True), quick="git"),
}
CASES = [
    pytest.param(row, source, id=f"{name}, from {source}", marks=() if source == row.quick else LONG)
    for source in ("wheel", "git")
    for name, row in ROWS.items()
]


@pytest.fixture
def programs(row, source, request, tmp_path):
    if source == "wheel":
        where = request.getfixturevalue("wheel").as_uri()
    else:  # an older pip insists on a host
        where = f"git+file://localhost{request.getfixturevalue('repository')}"
    requirement = f"profilelease{'[postgres,s3,web]' if row.fleet else ''} @ {where}"
    if row.python is None:
        return install(requirement, tmp_path / "my venv", bytecode=not row.machine.root)
    folder = (ROOT / ".tools/pythons" / row.python).resolve()
    need_installed(folder / row.wheels / ".ready", f"Python {row.python} with its wheels", "matrix")
    return install(
        requirement, tmp_path / "my venv", python=folder / "bin/python", wheels=folder / row.wheels
    )


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("row", "source"), CASES)
def test_a_crash_is_recovered(row, programs, user_at, request, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if not row.machine.user_namespaces:
        monkeypatch.setenv("PROFILELEASE_SANDBOX", "off")
    if row.fleet:
        join_a_fleet(request, monkeypatch)
    user = user_at(row.machine, programs)
    version, place = user.run("python", "-c", WHAT_RUNS).stdout.split(" ", 1)
    assert version == (row.python or "{}.{}".format(*sys.version_info))
    assert place.startswith(str(programs.parent))

    user.crash_and_recover()

    if request.config.getoption("tier") == "all":
        monkeypatch.delenv("PROFILELEASE_BROWSER")  # now the full browser, which a user would get
        sandboxed = row.machine.user_namespaces and not (row.machine.root and os.geteuid() == 0)
        checks = user.doctor()
        assert (checks["launch"]["status"], checks["sandbox"]["status"]) == (
            "ok",
            "ok" if sandboxed else "warning",
        )
    if row.fleet:
        user.run("profilelease", "prune")
        look_at_the_console(user)


WHAT_RUNS = "import sys, profilelease; print('{}.{}'.format(*sys.version_info), profilelease.__file__)"


def join_a_fleet(request, monkeypatch):
    request.getfixturevalue("postgres")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in shared_s3().environment.items():
        monkeypatch.setenv(name.replace("ENDPOINT_URL", "ENDPOINT_URL_S3"), value)
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", f"{shared_s3().url}/{new_id()}")


def look_at_the_console(user):
    token = user.run("profilelease", "token", "create", "ann", "--role", "reviewer").stdout.strip()
    with subprocess.Popen(
        user.command("profilelease", "serve", "--port", 0), stdout=subprocess.PIPE
    ) as server:
        try:
            url = server.stdout.readline().split()[-1].decode()
            with httpx.Client(
                base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60
            ) as client:
                for path in ("/", "/profiles/shop-1", "/api/v1/profiles", "/metrics"):
                    response = client.get(path)
                    assert response.status_code == 200, path
                    assert "available" in response.text, path
        finally:
            server.terminate()


def test_the_oldest_python_that_we_claim_is_the_one_that_we_require():
    assert PROJECT["requires-python"] == f">={OLDEST}"
