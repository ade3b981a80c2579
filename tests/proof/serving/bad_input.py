"""Input that a server must refuse, and what each refusal costs it and the sender's guard."""

import json
import re
from pathlib import Path

import psutil

from profilelease.server.leases import passage, routes

LEASES = "/api/v1/leases"
ROOM_BYTES = 8_000_000  # just under what a mark may carry


def refusals(api, lease_url, tool):
    """By name, each a function that sends it and says whether it was refused."""

    def post(url, body):
        return api.post(url, content=body).is_client_error

    def mark(method, body):
        return post(f"{lease_url}/marks/{method}", body)

    def frame(params):
        tool.socket.send(b'{"id":7,"method":"Runtime.evaluate","params":%b}' % params)
        return "error" in json.loads(tool.socket.recv(100))

    def checkpoint(data):
        return mark("checkpoint", b'{"name": "a", "data": %b}' % data)

    def lists(punctuation):
        return b"[%b0]" % (b"[[[[[[[[]]]]]]]]," * (punctuation // 17))

    return {
        "a large request": lambda: post(LEASES, b" " * 9_000_000),
        "a deep request": lambda: post(LEASES, b"[" * 60_000),
        "a long name": lambda: post(LEASES, json.dumps({"profile": "\ufdfa" * 10_000})),
        "an endless ttl": lambda: post(LEASES, b'{"profile": "shop-0", "ttl": 1e999}'),
        "a long number": lambda: post(LEASES, b'{"profile": "shop-0", "ttl": %b}' % (b"9" * 60_000)),
        "a large mark": lambda: checkpoint(b" " * 9_000_000),
        "a deep mark": lambda: checkpoint(b"[" * 900_000),
        "a mark of many lists": lambda: checkpoint(lists(ROOM_BYTES)),
        "a mark of as many as are read": lambda: checkpoint(lists(routes.MAX_PUNCTUATION - 20)),
        "a step's long name": lambda: mark("beginStep", b'{"name": "%b"}' % (b"a" * ROOM_BYTES)),
        "an upload that is not base64": lambda: mark(
            "upload", b'{"name": "a", "data": "%b"}' % (b"?" * ROOM_BYTES)
        ),
        "a deep frame": lambda: frame(b"[" * 900_000),
        "a frame of many lists": lambda: frame(lists(30_000_000)),
        "a frame of as many as are read": lambda: frame(lists(passage.MAX_PUNCTUATION - 20)),
        "a large frame that is cut short": lambda: frame(b'{"a": "%b' % (b"a" * 100_000_000)),
    }


def cost(send, pids):
    """Whether it was refused, the seconds of CPU that those processes took, and the most MB by which one grew."""

    def cpu_s():
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    def peak_mb(pid):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10

    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak begins anew
    before_s, before_mb = cpu_s(), {pid: peak_mb(pid) for pid in pids}
    refused = send()
    return refused, round(cpu_s() - before_s, 2), max(peak_mb(pid) - before_mb[pid] for pid in pids)
