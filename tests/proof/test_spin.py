"""Spin explores every interleaving of lease.pml."""

import re
import subprocess
from pathlib import Path

import pytest

from profilelease.core.states import TRANSITIONS
from tests.support.needs import need
from tests.support.tiers import LONG

MODEL = Path(__file__).with_name("lease.pml")


def verify(folder, *definitions, faults, liveness=True):
    """The verifier's report. It checks the assertions and the liveness claim in one search."""

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(need("spin"), "-a", f"-DFAULTS={faults}", *definitions, MODEL)
    run(need("gcc"), "-w", f"-O{0 if definitions else 2}", "-DMEMLIM=10240", "-o", "pan", "pan.c")
    return run("./pan", *["-a"] * liveness, "-w20")


def test_the_model_moves_exactly_as_the_table_does():
    moves = set(re.findall(r"MOVE\((\w+), (\w+), (\w+)\)", MODEL.read_text())) - {
        ("source", "event", "target")
    }
    assert moves == {(row.source, row.event, row.target) for row in TRANSITIONS}


def test_the_model_changes_state_only_by_those_moves():
    protected = re.sub(r"#ifdef NO_\w+.*?#else", "", MODEL.read_text(), flags=re.DOTALL)
    assert re.findall(r"\bstate = (\w+)", protected) == ["available", "target"]  # the start, and MOVE itself


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("faults", [2, pytest.param(3, marks=LONG)])
def test_every_interleaving_keeps_the_promises_and_comes_to_rest(tmp_path, faults):
    report = verify(tmp_path, faults=faults)
    print(report)
    assert "errors: 0" in report
    assert not re.search("not completed|too small|out of memory", report)
    # Everything in the model can happen, so every row of the table can, and no assertion is idle.
    processes = report.partition("unreached in claim")[0]
    assert re.findall(r'state \d+, "(?!-end-)(.*)"', processes) == []


@pytest.mark.parametrize(
    ("removed", "found"),
    [
        ("TOKEN_CHECK", "assertion violated ((mine==lease)"),
        ("GATE", "assertion violated (lease==mine)"),
        ("QUARANTINE", "assertion violated (starts==1)"),
        ("REVIEW", "assertion violated (starts==1)"),
        ("TAKEOVER", "acceptance cycle"),
        ("ANSWER_NEEDED", "assertion violated (orders==1)"),
        ("FAILING_A_REJECTED_STEP", "assertion violated (orders==1)"),
        ("DOUBT_AFTER_A_5XX", "assertion violated (orders==1)"),
        ("REFUSAL_AFTER_A_5XX", "assertion violated ((orders+on_its_way)==0)"),
        ("LOOK_BEFORE_CONFIRMING", "assertion violated (orders==1)"),
        ("WHOLE_WORK_BEFORE_DONE", "assertion violated (orders==1)"),
        ("PROOF_OF_NEVER_SENT", "assertion violated (carts==1)"),
        ("WAIT", "assertion violated ((orders+on_its_way)==0)"),
        ("REFUSAL", "assertion violated ((orders+on_its_way)==0)"),
        ("FIRST_VERDICT_WINS", "assertion violated (verdicts==1)"),
        ("KEEPING_A_VERDICT", "assertion violated (((overruled&&done)"),
        ("CLEAN_END_BEFORE_THE_NEXT", "assertion violated (orders==1)"),
        ("LEDGER_OF_ITS_OWN", "assertion violated (orders==1)"),
        ("RECORD_OF_A_PERSONS_WRITE", "assertion violated ((orders+on_its_way)==0)"),
        ("REFUSAL_OF_WHAT_A_PERSON_SENT", "assertion violated ((orders+on_its_way)==0)"),
        ("TAKING_THE_TAB_BACK", "assertion violated ((orders+on_its_way)==0)"),
        ("LIMIT", "acceptance cycle"),
        ("PAGE_RELEASE", "assertion violated ( !(page_held)"),
    ],
)
def test_it_finds_the_bug_when_a_protection_is_removed(tmp_path, removed, found):
    faults = 2 if removed in ("TAKEOVER", "KEEPING_A_VERDICT") else 1  # the fewest that show it
    assert f"pan:1: {found}" in verify(tmp_path, f"-DNO_{removed}", faults=faults, liveness="cycle" in found)
