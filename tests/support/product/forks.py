"""Commands that are forked from one process, which has imported the product already.

Most of a short command's time is its imports, and `serve` spends a second on them. `forks.py serve SOCKET` is that
process. `forks.py ask SOCKET ARGUMENT...` stands in for `profilelease ARGUMENT...`: the fork gets its streams, its
environment, its folder and its signals, and it ends as the fork does. Each command is still a process of its own.
"""

import marshal
import os
import signal
import socket
import sys

STREAMS = (0, 1, 2)
MAX_REQUEST_BYTES = 1 << 20


def ask(address, *arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(address)
        request = (arguments, dict(os.environ), os.getcwd(), os.umask(0))
        socket.send_fds(line, [marshal.dumps(request)], STREAMS)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: line.send(bytes([number])))
        code = int(line.recv(16))
    os._exit(code if code >= 0 else 128 - code)


def serve(address):
    """Until its input ends."""
    import select

    _import_the_product()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as line:
                if os.fork() == 0:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    try:
                        _attend(line)
                    finally:
                        os._exit(0)


def _import_the_product():
    import gc
    import importlib
    import pkgutil

    import profilelease

    for module in pkgutil.walk_packages(profilelease.__path__, "profilelease."):
        if not any(part in module.name for part in ("__main__", ".shim", "macos", "windows_", ".s3")):
            importlib.import_module(module.name)
    importlib.import_module("rich.progress")
    gc.freeze()


def _attend(line):
    """Run one command and pass on its signals. It is killed if its stand-in is."""
    import select

    request, streams, *_ = socket.recv_fds(line, MAX_REQUEST_BYTES, len(STREAMS))
    if (pid := os.fork()) == 0:
        line.close()
        _become_the_command(streams, *marshal.loads(request))
    for stream in streams:
        os.close(stream)
    ended = os.pidfd_open(pid)
    while ended not in select.select([ended, line], [], [])[0]:
        if not (number := line.recv(1)):
            return os.kill(pid, signal.SIGKILL)
        os.kill(pid, number[0])
    return line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become_the_command(streams, arguments, environment, folder, umask):
    import runpy
    import tempfile
    import threading
    import time

    code = 1
    try:
        for ours, theirs in zip(STREAMS, streams, strict=True):
            os.dup2(theirs, ours)
            os.close(theirs)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        os.umask(umask)
        time.tzset()
        tempfile.tempdir, sys.argv[1:] = None, arguments
        runpy.run_module("profilelease", run_name="__main__", alter_sys=True)
        code = 0
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
        else:
            code = ending.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        threading._shutdown()  # as at any exit, it waits for the threads that are no daemons
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)  # taking all those modules down would cost as much as was saved


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
