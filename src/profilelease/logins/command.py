"""One run of the user's login command. It has a process of its own, as `run` has, because it takes over the signals."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

from profilelease.client.local import Hold
from profilelease.client.program import environment
from profilelease.core.kinds import MAX_LOGIN_COMMAND_S, LeaseKind
from profilelease.host import children, signals
from profilelease.protocol import calls, wire
from profilelease.protocol.errors import ProfileLeaseError

WAIT_S = 5.0  # for a check of another process to end


class LoginCommand:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        arguments = [sys.executable, "-P", "-m", __name__, name, *command]
        self._process = subprocess.Popen(arguments, stdout=subprocess.PIPE)

    def stop(self) -> None:
        self._process.terminate()

    def wait(self) -> str | None:
        """Why it failed, if it did. Raises why it got no lease."""
        told, _ = self._process.communicate()
        if not told:
            raise ProfileLeaseError("The login command was cut short.")
        failure: str | None = wire.raise_if_failed(json.loads(told))["failure"]
        return failure


def _run(name: str, command: Sequence[str]) -> str | None:
    # Even the program's name stays out of the store.
    with Hold(LeaseKind.LOGIN_COMMAND, name, "check", wait=WAIT_S) as held:
        succeeded = False
        try:
            program = children.start(command, environment(held.lease), held.adopt)
            code = program.wait(end_on_fd=held.ending_fd, within_s=MAX_LOGIN_COMMAND_S)
            succeeded = not (code or program.abandoned)
        finally:
            signals.disregard_requests_to_end()
            held.ask(calls.LoginCommandEnded(succeeded), held.lease._patience_s)
    if program.abandoned:
        return f"The login command was ended, because it took over {MAX_LOGIN_COMMAND_S:g} s or its lease was lost."
    return f"The login command exited with {code}." if code else None


def main() -> None:
    name, *command = sys.argv[1:]
    signals.exit_when_stopped()
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # what the command prints must not mix with the results
        try:
            reply.write(wire.encode({"failure": _run(name, command)}))
        except ProfileLeaseError as error:
            reply.write(wire.encode(wire.failure(error)))


if __name__ == "__main__":
    main()
