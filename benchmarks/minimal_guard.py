"""A guard that only notes writes: python minimal_guard.py BROWSER JOURNAL ARGUMENT...

It stands in for the browser, copies the CDP pipes both ways, and has the browser pause what may be a write. A write
is noted in a synced file before it is let go, and its answer is looked at. There is no gate, store or cookie jar.
"""

import os
import select
import sys

OWN_ID = b'{"id":2000000000'
PAUSED = b'{"method":"Fetch.requestPaused"'
KINDS = (b"Document", b"XHR", b"Fetch", b"Ping", b"Other")
LAUNCHER_READS, LAUNCHER_WRITES = 4, 3


def call(method, params):
    return b'%b,"method":"Fetch.%b","params":{%b}}\0' % (OWN_ID, method, params)


def start(command):
    """Returns its pid, and the descriptors for writing to it and reading from it."""
    (its_input, to_browser), (from_browser, its_output) = os.pipe(), os.pipe()
    given = [(os.POSIX_SPAWN_DUP2, its_input, 3), (os.POSIX_SPAWN_DUP2, its_output, 4)]
    quiet = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=[*given, quiet])
    os.close(its_input)
    os.close(its_output)
    return pid, to_browser, from_browser


def enable_fetch():
    return call(b"enable", b'"patterns":[%b]' % b",".join(b'{"resourceType":"%b"}' % kind for kind in KINDS))


def let_go(events, record):
    calls, wrote = [], False
    for event in events:
        request_id = b'"requestId":"%b"' % event.split(b'"requestId":"', 1)[1].split(b'"', 1)[0]
        is_write = b'"method":"POST"' in event and b'"responseStatusCode"' not in event
        calls.append(call(b"continueRequest", request_id + b',"interceptResponse":true' * is_write))
        wrote |= is_write
    if wrote:
        record()
    return b"".join(calls)


def relay(to_browser, from_browser, journal):
    def record():
        os.write(journal, b"write\n")
        os.fdatasync(journal)

    os.write(to_browser, enable_fetch())
    rest = {LAUNCHER_WRITES: b"", from_browser: b""}
    while True:
        for fd in select.select(list(rest), [], [])[0]:
            if not (data := os.read(fd, 1 << 18)):
                return
            *messages, rest[fd] = (rest[fd] + data).split(b"\0")
            if fd == LAUNCHER_WRITES:
                os.write(to_browser, b"".join(each + b"\0" for each in messages))
                continue
            if paused := [each for each in messages if each.startswith(PAUSED)]:
                os.write(to_browser, let_go(paused, record))
            if theirs := [each + b"\0" for each in messages if not each.startswith((PAUSED, OWN_ID))]:
                os.write(LAUNCHER_READS, b"".join(theirs))


if __name__ == "__main__":
    browser, journal, *arguments = sys.argv[1:]
    pid, *pipes = start([browser, *arguments])
    relay(*pipes, os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    os.close(pipes[0])
    os.waitpid(pid, 0)
