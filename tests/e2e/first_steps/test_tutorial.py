"""docs/tutorial.md, typed into one shell. Each `text` block is what the commands before it must print."""

import os
import re
import subprocess

import pytest

from profilelease.services.context import Fleet
from profilelease.settings import Settings
from tests.support.clients.tools import started, xvfb
from tests.support.needs import ROOT
from tests.support.product.commands import report
from tests.support.systems.windows import close_windows
from tests.support.waiting import until

BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
PROMPT = "ready for the next command"


class Terminal:
    def __init__(self, shell, screen):
        self._shell, self._screen, self._cleared = shell, screen, 0

    @property
    def text(self):
        return self._screen.read_text()[self._cleared :]

    def type(self, commands):
        self._cleared += len(self.text)
        print(f"{{\n{commands}}} </dev/null; echo {PROMPT} $?", file=self._shell.stdin, flush=True)

    def wait_for(self, expected):
        """`…` stands for anything, whole lines included. Columns may have any width."""
        pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in expected.split("…"))
        try:
            until(lambda: re.search(pattern, self.text, re.DOTALL), timeout_s=90)
        except AssertionError:
            pytest.fail(f"The tutorial expects:\n{expected}\nThe terminal shows:\n{self.text}")


def close_the_window(terminal, home, display):
    """As a person does: once the page is there, and the login with it."""

    def page_is_there():
        events = report("log", "shop-1", env=os.environ | {"PROFILELEASE_HOME": str(home)})
        return any(e["kind"] == "reached_network" and e["token"] == events[-1]["token"] for e in events)

    def logged_in():
        with Fleet(Settings(home)) as fleet:
            profile = fleet.store.read("shop-1").profile
            jar = fleet.sealed_files(profile).jar()
        return jar and jar.cookies

    def closed():
        close_windows(display)
        return PROMPT in terminal.text

    terminal.wait_for("Close its window")
    until(page_is_there, "the page")
    until(logged_in, "the login")
    until(closed, "the window to close")
    terminal.wait_for(f"{PROMPT} 0")


@pytest.mark.timeout(400)
def test_the_commands_print_what_the_page_says(tmp_path):
    screen, temporary = tmp_path / "screen", tmp_path / "temporary"
    temporary.mkdir()
    # Only the home goes there: Chromium needs a short TMPDIR for its socket.
    prelude = f'mktemp() {{ command mktemp -p {temporary} "$@"; }}\n'
    with xvfb() as display, screen.open("a") as output:
        options = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "cwd": ROOT}
        with started("bash", env=os.environ | {"DISPLAY": display}, **options) as shell:
            shell.stdin.write(prelude)
            terminal = Terminal(shell, screen)
            for language, block in BLOCKS:
                if language == "sh":
                    terminal.type(block)
                    if "profilelease open" in block:
                        close_the_window(terminal, next(temporary.iterdir()), display)
                    terminal.wait_for(PROMPT)
                elif language == "text":
                    terminal.wait_for(block)
            terminal.wait_for(f"{PROMPT} 0")
    assert "Traceback" not in screen.read_text()
    assert list(temporary.iterdir()) == []


def test_the_code_is_that_of_the_example():
    (code,) = [block for language, block in BLOCKS if language == "python"]
    assert code in (ROOT / "examples/tutorial_worker.py").read_text()
