"""Building the project, and installing it offline into an empty environment."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.needs import ROOT, need, need_wheels

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--isolated"]


def call(*command, code=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=170, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, without what git ignores."""
    git, folder = need("git"), tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m Test"):
        call(git, *words.split(), cwd=folder, env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull})
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=repository)
    (path,) = folder.iterdir()
    return path


def install(requirement, folder, *, python=sys.executable, wheels=None, bytecode=False):
    """Returns the folder of its programs. Only a user who cannot write to the environment needs `bytecode`."""
    call(python, "-m", "venv", "--without-pip", folder)
    options = [
        "--compile" if bytecode else "--no-compile",
        "--no-index",
        "--find-links",
        wheels or need_wheels(),
    ]
    pip = PIP if python == sys.executable else [python, *PIP[1:]]
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    call(*pip, "--python", folder / "bin/python", "install", *options, requirement, env=alone)
    return folder / "bin"
