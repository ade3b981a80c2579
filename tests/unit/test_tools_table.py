"""The manual's table of tools shows the lines and the versions that the tests run."""

import json
import re

import pytest

from tests.support.clients.other_tools import ENVIRONMENTS
from tests.support.needs import ROOT

EXAMPLES = ROOT / "examples"
ROWS = [
    line.strip("| ").split(" | ")
    for line in (ROOT / "docs/supported.md").read_text().splitlines()
    if "examples/" in line and line.startswith("|")
]
PACKAGES = {"Puppeteer": "puppeteer-core", "Playwright MCP": "@playwright/mcp"}
FROM_DEBIAN = ("A shell script", "Firefox")


def examples(cell):
    return [EXAMPLES / path for path in re.findall(r"examples/([^)]+)", cell)]


def without_spaces(text):
    return "".join(text.split())


def pins():
    found = set()
    for file in [ROOT / "requirements.txt", *EXAMPLES.glob("tools/pins/*.txt")]:
        found |= set(re.findall(r"(?m)^([\w.-]+)==([\w.]+)", file.read_text().lower().replace("_", "-")))
    for file in (EXAMPLES / "package.json", EXAMPLES / "tools/pins/package.json"):
        found |= json.loads(file.read_text())["dependencies"].items()
    return found


@pytest.mark.parametrize(
    ("tool", "version", "glue", "files"), ROWS, ids=[examples(r[3])[0].name for r in ROWS]
)
def test_a_row_has_its_example_s_lines_and_the_pinned_version(tool, version, glue, files):
    lines = [without_spaces(line.removesuffix(", …)")) for line in re.findall(r"`([^`]+)`", glue)]
    assert lines
    for file in examples(files):
        assert [line for line in lines if line not in without_spaces(file.read_text())] == []
    name = re.match(r"\[?([^],]+)", tool)[1]
    if name not in FROM_DEBIAN:
        assert (PACKAGES.get(name, name.lower().replace(" ", "-")), version) in pins()


def test_the_table_and_the_tests_have_the_same_tools():
    listed = {file.name for row in ROWS for file in examples(row[3])}
    tests = "".join(file.read_text() for file in ROOT.glob("tests/e2e/tools/*.py"))
    assert {name for name in listed if name not in tests} <= ENVIRONMENTS.keys() <= listed
