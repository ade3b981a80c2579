"""Bad input gets a clear refusal within a cap on memory and on the processor's time, which no load changes."""

import json
import resource
import subprocess
import sys

import pytest

from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, report

MAX_BYTES, MAX_CPU_S = 500 << 20, 10
GROWS = "\N{DEVANAGARI LETTER QA}" * 150  # each is two characters once it is normalised
COOKIES = json.dumps([{"name": "login", "value": "hunter2", "domain": "shop.test"}], indent=2)
IMPORT, ADD = ["import", "file"], ["add", "new", "--cookies", "file"]
TOO_LONG, NOT_FIRST = "Row 2, column dir: The directory's path is too long", "text before its JSON"

# The arguments, the file, and the refusal.
CASES = {
    "a deep dir": (IMPORT, "name,dir\nnew," + "a/" * 1500, TOO_LONG),
    "the deepest dir, of a known profile": (IMPORT, "name,dir\nknown," + "a/" * 65_000, TOO_LONG),
    "a long folder": (IMPORT, "name,dir\nnew," + "a" * 300, TOO_LONG),
    "a deep browser": (IMPORT, "name,browser\nnew," + "a/" * 65_000 + "b", "Row 2, column browser"),
    "a deep --dir": (["add", "new", "--dir", "a/" * 1500], "", "path is too long"),
    "a name that grows": (["add", GROWS], "", "has 300 characters"),
    "a tag that grows": (IMPORT, f"name,tags\nnew,{GROWS}", "column tags: The tag has 300 characters"),
    "cookies after a comment": (ADD, f"// exported\n{COOKIES}", NOT_FIRST),
    "cookies after a title": (ADD, f"Cookies of the shop:\r\n{COOKIES}", NOT_FIRST),
    "cookies after millions of lines": (ADD, "/* a */" + " \n" * 9_000_000 + COOKIES, NOT_FIRST),
}


def capped(command, folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_S, MAX_CPU_S))

    return subprocess.run(command, preexec_fn=cap, cwd=folder, capture_output=True, text=True, timeout=170)


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_and_nothing_is_added(case, tmp_path):
    arguments, content, refusal = CASES[case]
    stores.add("known")
    (tmp_path / "file").write_text(content)
    done = capped([*PROFILELEASE, *arguments], tmp_path)
    assert (done.returncode, refusal in done.stderr) == (2, True), done.stderr[-500:]
    assert len(done.stderr) < 1000
    assert "hunter2" not in done.stderr
    assert [profile["name"] for profile in report("list")] == ["known"]
    assert not (tmp_path / "a").exists()


def test_no_pattern_is_slow_on_a_long_url(tmp_path):
    script = """
from profilelease.core.writes.rules import matches
digits = "https://shop.test/" + "1" * 100_000
for pattern in ("/" + "{id}" * 120, "/" + "{id}1" * 95, "*{id}", "*1{id}", "*{id}1" * 80):
    assert matches(pattern + "/track", digits + "/track"), pattern
    assert not matches(pattern + "/track", digits + "x/track"), pattern
"""
    done = capped([sys.executable, "-c", script], tmp_path)
    assert done.returncode == 0, done.stderr
