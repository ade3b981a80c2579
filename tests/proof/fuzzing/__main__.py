"""Coverage-guided fuzzing of the parsers that we wrote, under caps on memory and time."""

import argparse
import os
import re
import resource
import sys
import tempfile
from pathlib import Path

import atheris

MAX_MEMORY_MB = 400
MAX_SECONDS_PER_INPUT = 10
PARSERS = [
    f"profilelease.{name}"
    for name in (
        *(
            "guard.gate.socks",
            "guard.gate.upstream",
            "guard.gate.framing",
            "guard.cdp_pipe",
            "cdp.frames",
            "guard.relay.clients",
            "browsers.leveldb",
            "storage.manifest",
        ),
        *("core.parsers.cookie_files", "core.parsers.profile_csv", "core.parsers.proxy", "protocol.names"),
        *("core.writes.operations", "core.writes.rules"),
    )
]


def instrumented_targets():
    from tests.proof.fuzzing import targets

    for name in PARSERS:
        module = sys.modules[name]
        classes = [each for each in vars(module).values() if isinstance(each, type)]
        for found in (value for owner in (module, *classes) for value in vars(owner).values()):
            if hasattr(found, "__code__") and found.__module__ == name:
                atheris.instrument_func(found)
    return targets


def fuzz(target, seeds, options, folder):
    """libFuzzer ends the process, so this is for a child."""
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    for fd in (1, 2):
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), fd)
    resource.setrlimit(resource.RLIMIT_DATA, (4 * MAX_MEMORY_MB << 20,) * 2)  # libFuzzer looks once a second
    flags = {
        "seed": options.seed,
        "runs": options.runs,
        "max_total_time": options.seconds,
        "max_len": 4096,
        "rss_limit_mb": MAX_MEMORY_MB,
        "timeout": MAX_SECONDS_PER_INPUT,
        "exact_artifact_path": folder / "input",
    }

    def run(data):
        try:
            target(data)
        except BaseException:  # libFuzzer keeps the input only when it is too slow or too greedy
            (folder / "input").write_bytes(data)
            raise

    atheris.Setup(["fuzz", str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())], run)
    atheris.Fuzz()


def main():
    targets = instrumented_targets()
    parser = argparse.ArgumentParser("python -m tests.proof.fuzzing", description=__doc__)
    parser.add_argument("--target", choices=targets.TARGETS, action="append")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--runs", type=int, default=-1, help="stop each after this many inputs")
    parser.add_argument("--seed", type=int, default=0, help="0: a random one")
    options, failed = parser.parse_args(), False
    for name in options.target or targets.TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            target, found = targets.TARGETS[name], Path(folder, "input")
            if not (child := os.fork()):
                try:
                    fuzz(target, targets.SEEDS[target], options, Path(folder))
                finally:
                    os._exit(1)
            status = os.waitpid(child, 0)[1]
            log = Path(folder, "log").read_text(errors="replace")
            if status == 0 and (done := re.search(r"#(\d+)\sDONE +cov: (\d+)", log)):
                print(f"{name:10} {int(done[1]):>11,} inputs, {done[2]} edges", flush=True)
            else:
                failed = True
                print(f"{log[-2500:]}\nFAILED: {name}({found.exists() and found.read_bytes()!r})", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
