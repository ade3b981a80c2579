"""Only `host/` depends on the operating system, and the client imports on Windows.

Windows is imitated, by hiding what its Python lacks. No test runs on Windows itself.
"""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import profilelease

PACKAGE = Path(profilelease.__file__).parent

MODULES_NOT_ON_WINDOWS = ["fcntl", "grp", "posix", "pwd", "resource", "termios", "tty", "uvloop"]
NOT_INSTALLED_ON_WINDOWS = ["apsw", "backports.zstd", "google_crc32c", "pyrage"]
NAMES_NOT_ON_WINDOWS = {
    "os": r"O_(CLOEXEC|DIRECTORY|NOFOLLOW|NONBLOCK|PATH)|W[A-Z]+|POSIX_.*|posix_.*|pidfd_.*|fork.*|wait[34]|waitid"
    r"|[gs]ete?[ug]id|[gs]et(sid|pgid|pgrp)|tc[gs]etpgrp|killpg|[fl]?chown|fchmod|pread|pwrite|pipe2|mkfifo"
    r"|uname|f?statvfs|fdatasync|sync|nice|sysconf|register_at_fork|sched_.*",
    "select": r"e?poll|E?POLL.*|kqueue|PIPE_BUF",
    "signal": r"SIG(?!(INT|TERM|ABRT|FPE|ILL|SEGV|_DFL|_IGN)$).*|pthread_.*|pidfd_.*|sig(wait|timed).*|alarm|pause",
    "socket": r"AF_(UNIX|NETLINK)|SO_PEERCRED|SCM_.*|MSG_DONTWAIT|TCP_NOTSENT_LOWAT|(send|recv)_fds|CMSG_.*",
    "time": r"CLOCK_.*|clock_[gs]et.*|tzset",
}
HOSTS_MODULES = {*MODULES_NOT_ON_WINDOWS, "ctypes", "platform", "psutil", "select", "signal"} - {"uvloop"}
HOSTS_NAMES = {"sys": "platform", "os": "name|kill|waitpid"}
HOSTS_ARGUMENTS = {"pass_fds", "preexec_fn", "process_group", "start_new_session"}

# It runs as a program of its own, which imports nothing of ours so that a launch need not wait.
SHIM = "guard/control/shim.py"


def system_calls(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from HOSTS_MODULES & {each.name for each in names}
            case ast.ImportFrom(module, names):
                yield from HOSTS_MODULES & {module}
                yield from (f"{module}.{each.name}" for each in names if is_hosts(module, each.name))
            case ast.Attribute(ast.Name(module), name) if is_hosts(module.lstrip("_"), name):
                yield f"{module}.{name}"
            case ast.keyword(name) if name in HOSTS_ARGUMENTS:
                yield name
            case ast.Constant(str(text)) if re.match(r"/(proc|sys)(/|$)", text):
                yield text


def is_hosts(module, name):
    return any(
        module in table and re.fullmatch(table[module], name) for table in (NAMES_NOT_ON_WINDOWS, HOSTS_NAMES)
    )


def test_only_host_depends_on_the_operating_system():
    found = {
        str(path.relative_to(PACKAGE)): calls
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE / "host" and (calls := sorted(set(system_calls(path.read_text()))))
    }
    assert found.pop(SHIM)
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "import fcntl",
        "from os import geteuid",
        "sys.platform",
        "open('/proc/1')",
        "run(start_new_session=True)",
    ],
)
def test_each_kind_of_dependence_is_noticed(source):
    assert list(system_calls(source))


AS_ON_WINDOWS = """
import asyncio, importlib, json, logging, re, shutil, ssl, subprocess, sys, click  # each has a Windows side

modules, names = json.loads(sys.argv.pop(1))
sys.modules.update(dict.fromkeys(modules))
for module, pattern in names.items():
    module = importlib.import_module(module)
    for name in [name for name in vars(module) if re.fullmatch(pattern, name)]:
        delattr(module, name)
sys.platform = "win32"
"""
IMPORTS_ALL = """
import pkgutil, profilelease, profilelease.aio, profilelease.cli.main, profilelease.cli.commands, profilelease.client

for package in (profilelease.client, profilelease.cli.commands):
    for each in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        importlib.import_module(each.name)
try:
    with profilelease.acquire("shop-1"):
        pass
except profilelease.ProfileLeaseError as error:
    print(error)
profilelease.cli.main.main()
"""


def on_windows(program, *arguments):
    hidden = json.dumps([MODULES_NOT_ON_WINDOWS + NOT_INSTALLED_ON_WINDOWS, NAMES_NOT_ON_WINDOWS])
    command = [sys.executable, "-c", AS_ON_WINDOWS + program, hidden, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return ran.stdout, ran.stderr, ran.returncode


def test_the_client_imports_on_windows_and_says_where_it_runs():
    refusal = (
        "On Windows, profilelease can only lease from a server. Set PROFILELEASE_SERVER and use `run` or "
        "acquire(), or use it inside WSL.\n"
    )
    assert on_windows(IMPORTS_ALL) == (refusal, refusal, 1)


@pytest.mark.parametrize(
    ("command", "told"),
    [
        (["doctor"], "server     failed   PROFILELEASE_SERVER is not a server's address."),
        (["resolve", "--went-through", "yes"], "This process has no lease."),
        (["doctor", "."], "can only lease from a server"),
        (["resolve", "shop-1", "--as", "done"], "can only lease from a server"),
    ],
)
def test_a_remote_worker_on_windows_has_its_commands_and_no_others(command, told, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_SERVER", "no address")
    assert told in "".join(on_windows("import profilelease.cli.main as cli; cli.main()", *command)[:2])
