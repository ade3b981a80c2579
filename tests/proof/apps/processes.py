"""Starting servers, and killing what this process started."""

import contextlib
import subprocess

import psutil

from tests.support.waiting import until

START_S = 300


def run(*command, **options):
    """Return what the command printed."""
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=START_S, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


@contextlib.contextmanager
def serving(command, log, is_ready, **options):
    """A server that ends with the block, and so does all that it started."""
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        server = psutil.Popen([*map(str, command)], **streams, **options)
    try:
        until(lambda: server.poll() is not None or is_ready(), command[0], START_S)
        assert server.poll() is None, f"{command[0]} stopped:\n{log.read_text()}"
        yield server
    finally:
        kill(family(server))
        server.wait()


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill(processes):
    """All are stopped first, so that none lives to see another die. psutil refuses a reused pid."""
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                act(process)
