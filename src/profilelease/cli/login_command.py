"""One run of the user's login command. It has a process of its own, as `run` has, because it takes over the signals."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

from profilelease.cli.leased_program import start_program
from profilelease.client.acquisition import Acquisition
from profilelease.client.lease import ask
from profilelease.core import messages
from profilelease.core.errors import ProfileLeaseError
from profilelease.core.logins import MAX_COMMAND_S
from profilelease.host import signals

WAIT_S = 5.0  # for a check of another process to end
SPARE_S = 60.0  # the command is ended first: a lease that ran out would be an incident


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
        failure: str | None = messages.raise_if_failed(json.loads(told))["failure"]
        return failure


def _run(name: str, command: Sequence[str]) -> str | None:
    # Even the program's name stays out of the store.
    acquisition = Acquisition(
        program="check",
        profile=name,
        purpose="login",
        logs_in=True,
        wait=WAIT_S,
        max_runtime=MAX_COMMAND_S + SPARE_S,
    )
    lease, succeeded = acquisition.begin(), False
    try:
        program = start_program(acquisition, command)
        code = program.wait(end_on_fd=acquisition.ending_fd, within_s=MAX_COMMAND_S)
        succeeded = not (code or program.abandoned)
    finally:
        signals.disregard_requests_to_end()
        ask(lease._control, "loginCommandEnded", {"succeeded": succeeded}, lease._patience_s)
        acquisition.end()  # a command that fails is no incident
    if program.abandoned:
        return f"The login command was ended, because it took over {MAX_COMMAND_S:g} s or its lease was lost."
    return f"The login command exited with {code}." if code else None


def main() -> None:
    name, *command = sys.argv[1:]
    signals.exit_when_stopped()
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # what the command prints must not mix with the results
        try:
            reply.write(messages.encode({"failure": _run(name, command)}))
        except ProfileLeaseError as error:
            reply.write(messages.encode(messages.failure(error)))


if __name__ == "__main__":
    main()
