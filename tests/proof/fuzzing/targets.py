"""Each target takes any bytes. Its parser may refuse them in the one way that it documents, and what it accepts
must be safe to use. SEEDS are sound inputs for the fuzzer to start from."""

import asyncio
import io
import json
import os
import re
import struct
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import google_crc32c

from profilelease.browsers import leveldb as leveldbs
from profilelease.cdp import frames
from profilelease.cdp.frames import Framer
from profilelease.core.parsers.cookie_files import parse_cookie_file
from profilelease.core.parsers.profile_csv import parse_profiles
from profilelease.core.parsers.proxy import parse_proxy
from profilelease.core.writes import classes
from profilelease.core.writes import operations as operation_reader
from profilelease.core.writes import rules as rule_book
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.requests import UNWATCHED, Request
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.gate import socks as socks5
from profilelease.guard.gate import upstream
from profilelease.guard.gate.framing import TlsRecords
from profilelease.guard.gate.raw_socket import RawSocket
from profilelease.guard.login.scratch_page import ScratchPage
from profilelease.guard.relay.clients import Relay
from profilelease.protocol.errors import BrowserUnavailable, InvalidInput
from profilelease.storage import manifest as manifests

GATE = "socks5://127.0.0.1:1"


def socks(data):
    with suppress(socks5.SocksError):
        if (size := socks5.parse_greeting(data)) is not None:
            assert size <= len(data)
            assert socks5.parse_greeting(data[: size - 1]) is None
    try:
        request = socks5.parse_request(data)
    except socks5.SocksError:
        return
    if request is None:
        assert len(data) < 262, "a client can make the gate wait for ever more"
        return
    host, port, size = request
    assert all(33 <= ord(letter) < 127 and letter not in "/@#?\\" for letter in host), (
        "it could end a request line"
    )
    assert socks5.parse_request(data[: size - 1]) is None
    assert socks5.parse_request(data[:size]) == request
    assert socks5.parse_request(socks5.request(host, port))[1] == port


class _Replaying(RawSocket):
    def __init__(self, data):
        self.unread = io.BytesIO(data)

    async def read(self, size_bytes):
        return self.unread.read(size_bytes)

    async def write(self, *_):
        pass


def proxy(data):
    """What a pinned proxy answers."""

    async def talk(pinned, ask):
        with suppress(BrowserUnavailable, upstream._Declined), upstream._blaming(pinned, True):
            await upstream._greet(wire := _Replaying(data), pinned)
            await ask(wire, pinned, "shop.example", 443, None)
            assert data.startswith((b"\5", b"HTTP/")), "a site's bytes would go to something else"

    for scheme, ask in [("socks5", upstream._ask_socks), ("http", upstream._ask_http)]:
        asyncio.run(talk(parse_proxy(f"{scheme}://ann:secret@127.0.0.1:1"), ask))


def tls(data):
    size, stream = 1 + sum(data[:1]) % 40, memoryview(data[1:])
    records = TlsRecords()
    verdicts = [records.ends_with_alert(stream[at : at + size]) for at in range(0, len(stream), size)]
    assert not stream or verdicts[-1] == TlsRecords().ends_with_alert(stream)


def framing(data):
    """However the stream is cut up, the same messages come out, or one was too long."""
    size, stream, limit = 1 + sum(data[:1]) % 40, data[1:], 32
    framer, found = Framer(limit), []
    too_long = max(map(len, stream.split(b"\0"))) > limit
    try:
        for start in range(0, len(stream), size):
            found += framer.feed(stream[start : start + size])
    except ValueError:
        assert too_long
    else:
        assert not too_long
        assert found == stream.split(b"\0")[:-1]


class _Browser:
    """The far end of the pipe. It answers as Chromium does, with text that a page has chosen."""

    def __init__(self):
        self.pipe, self.calls, self.text = Pipe(lambda method, params: None, lambda: None), [], ""
        self.pipe.connection_made(self)

    def is_closing(self):
        return False

    def get_write_buffer_size(self):
        return 0

    def write(self, data):
        assert data.index(b"\0") == len(data) - 1, "a client ended a message early"
        self.calls.append(call := json.loads(data[:-1].decode(errors="replace")))
        attaches = call["method"] == "Target.attachToBrowserTarget"
        result = {"sessionId": f"S{call['id']}" if attaches else self.text}
        session = {"sessionId": call["sessionId"]} if "sessionId" in call else {}
        asyncio.get_running_loop().call_soon(self.say, {"id": call["id"], "result": result, **session})

    def say(self, message):
        self.pipe.data_received(json.dumps(message, separators=(",", ":")).encode() + b"\0")


async def _nothing(*_):
    return {}


async def _relay(messages):
    browser = _Browser()
    child = SimpleNamespace(
        pipe=browser.pipe, exited=asyncio.Future(), scratch=ScratchPage(browser.pipe), confinement=None
    )
    recorder = SimpleNamespace(
        replays=SimpleNamespace(input_delay_s=lambda: 0),
        unwatched=SimpleNamespace(cookies_asked_for=_nothing),
        off_list=SimpleNamespace(command=lambda *_: ""),
    )
    around = SimpleNamespace(
        close=_nothing,
        leave_tab=_nothing,
        save_cookies_of=_nothing,
        note_command=lambda *_: None,
        recorder=recorder,
        screenshots=SimpleNamespace(is_resizing=False),
    )
    relayed, heard, overheard = Relay(around, _nothing, GATE, SimpleNamespace(give=_nothing)), [], []
    client = await relayed.admit(child, heard.append, lambda: None)
    other = await relayed.admit(child, overheard.append, lambda: None)
    for message in messages:
        heard.clear()
        browser.calls.clear()
        browser.text = message.decode(errors="surrogateescape")
        client.received(message)
        for _ in ("the relay's turn", "the browser's"):
            await asyncio.sleep(0)
        assert not overheard, "one client got another's reply"
        if client not in relayed.clients:
            break
        (reply,) = heard
        if json.loads(reply).get("error", {}).get("code") == frames.MALFORMED:
            assert not browser.calls, "a malformed message reached the browser"
        else:
            assert json.loads(reply)["id"] == json.loads(message.decode(errors="replace"))["id"]
        for call in browser.calls:
            assert call["sessionId"], "a client reached the guard's own session"
            assert call["method"] != "Browser.close"
            if call["method"] == "Target.createBrowserContext":
                assert not {"proxyServer", "proxyBypassList"} & set(call.get("params", ()))
        event = {"method": "Page.event", "params": {"sessionId": browser.text}}
        browser.say({**event, "sessionId": other.root.decode()})
        assert (len(heard), json.loads(overheard.pop())) == (1, event)


def relay(data, loop=asyncio.new_event_loop()):  # noqa: B008
    loop.run_until_complete(_relay(data.split(b"\0")[:8]))


def _checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _table(index, compression):
    blocks = b"".join(block + _checksum(block) for block in (b"data\0", index + bytes([compression])))
    handles = b"".join(map(_varint, (0, 4, 9, len(index))))
    return blocks + handles.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def leveldb(data):
    """As it is, and inside sound checksums, which no fuzzer would guess."""
    record = _checksum(b"\1" + data) + struct.pack("<HB", len(data), 1) + data
    for log in (data, record):
        for read in (leveldbs.check_log, leveldbs.read_manifest):
            with suppress(leveldbs.Damaged):
                read(io.BytesIO(log))
    for table in (data, _table(data, 0), _table(data, 1)):
        with suppress(leveldbs.Damaged):
            leveldbs.check_table(io.BytesIO(table), len(table), every_block=True)


def _or_refusal(parse, *arguments, is_safe=str.isprintable):
    try:
        return parse(*arguments)
    except InvalidInput as error:
        assert is_safe(str(error)), "a file's control characters would reach a terminal"  # noqa: PT017
        assert len(str(error)) < 2000  # noqa: PT017
        return None


def manifest(data):
    if (parsed := _or_refusal(manifests.parse, data)) is None:
        return
    paths = [os.path.normpath(f"/profile/{entry.path}") for entry in parsed.entries]
    assert all(path.startswith("/profile/") for path in paths)
    assert len(set(paths)) == len(paths)
    assert manifests.parse(manifests.render(parsed)) == parsed


def cookies(data):
    if found := _or_refusal(parse_cookie_file, data, 1e9):
        assert all(problem.isprintable() for problem in found.problems)
        json.dumps([found.cookies, found.local_storage], allow_nan=False)
        for cookie in found.cookies:
            assert not set(cookie["name"] + cookie["value"]) & set(";\r\n\0")


def csv(data):
    rows = _or_refusal(parse_profiles, data) or []
    assert len({row.name for row in rows}) == len(rows)
    for row in rows:
        for text in (row.name, row.dir or "", row.account or "", *row.tags):
            assert min(text.encode(), default=32) >= 32
        assert row.proxy is None or parse_proxy(row.proxy.url) == row.proxy


def _request(method, url, content_type, body):
    headers = {"content-type": content_type}
    return Request(method, url, operation_reader.read(url, headers, operation_reader.Body(body)))


def _has_no_control(text):
    return not re.search("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", text)


def _covers(rule, request):
    return bool(rule_book.matching(rule.risk, [rule], request))


def operations(data):
    """A content type, a query and a body, with a NUL between them. A page chooses all three."""
    content_type, query, body = (*data.split(b"\0", 2), b"", b"")[:3]
    content_type, url = content_type.decode("latin-1"), f"https://shop.example/api?{quote(query, '=&%+[]')}"
    request = _request("POST", url, content_type, body)
    names = request.content.operations
    assert len(set(names)) == len(names) <= 16
    assert all(re.fullmatch(r"[!-~]{1,80}", name) and not re.search(r"\d{7}|@", name) for name in names), (
        "a value that is no name would reach the store"
    )
    json.dumps(classes.describe(request, classes.Circumstances()).label, ensure_ascii=False).encode()
    harmless = [rule_book.Rule(Risk.HARMLESS, "/api", operation=name) for name in names]
    for rule in harmless:
        assert rule_book.checked(rule) == rule, "the evidence shows a name that no rule may have"
    if names:
        assert bool(rule_book.matching(Risk.HARMLESS, harmless, request)) != request.content.unnamed
        assert not rule_book.matching(Risk.HARMLESS, harmless[1:], request), "part of a batch excused it all"
    if not content_type.strip().lower().startswith("multipart/form-data"):
        part = operation_reader.read(url, {"content-type": content_type}, operation_reader.Body(body, False))
        assert (part.operations, part.unnamed) == ((), True), "a body that was partly seen has an operation"


def rules(data):
    """A rule's pattern, method and operation, then a request's path and operation, one to a line."""
    pattern, method, operation, path, action = (*data.decode(errors="replace").split("\n"), *[""] * 4)[:5]
    url = f"https://shop.example/{quote(path, '/?=&;%')}"
    body = urlencode({"action": action}).encode()
    requests = [
        _request(each, url, "application/x-www-form-urlencoded", body) for each in ("POST", "PUT", "GET")
    ]
    program, socket = (Request(UNWATCHED, "shop.example:443", websocket=each) for each in (False, True))
    for risk in (Risk.HARMLESS, Risk.SENSITIVE):
        rule = rule_book.Rule(risk, pattern, method=method or None, operation=operation or None)
        if (rule := _or_refusal(rule_book.checked, rule, is_safe=_has_no_control)) is None:
            continue
        assert rule_book.checked(rule) == rule
        for_sockets = pattern.startswith(("ws://", "wss://"))
        assert not _covers(rule, program), "a rule covers another program's traffic"
        assert for_sockets or not _covers(rule, socket)
        for request in filter(lambda each: _covers(rule, each), requests):
            assert not for_sockets
            assert request.method == rule.method if method else request.method != "GET"
            assert _covers(rule_book.Rule(risk, pattern, method=rule.method), request), "narrowing widened it"
            if risk is Risk.SENSITIVE:
                everything = rule_book.Rule(Risk.HARMLESS, "*", method=request.method)
                assert classes.classify(request, classes.Circumstances([everything, rule])).risk is risk


_INDEX = b"\0\1\2k\0\4" + bytes(4) + b"\1\0\0\0"
_PACK = b"00000001-0123456789abcdef.pack.age"
_COOKIE = b'"name":"__Host-a","value":"b","domain":"shop.example","path":"/","expires":2e9,"secure":true'
SEEDS = {
    socks: [b"\5\1\0", *(socks5.request(host, 443) for host in ("shop.example", "127.0.0.1", "::1"))],
    proxy: [b"\5\2\1\0\5\0\0\1" + bytes(6), b"HTTP/1.1 200 OK\r\nVia: a\r\n\r\n", b"HTTP/1.0 407 No\n\n"],
    tls: [b"\3\x14\3\3\0\1\1\x16\3\3\0\2ab\x15\3\3\0\2\1\0", b"\2\x17\3\3\0\x13" + bytes(19)],
    framing: [b'\3{"id":1}\0{"id":2}\0{"id"'],
    relay: [
        b'{"id":1,"method":"Page.navigate","params":{"url":"\\ud800"},"sessionId":"S9"}\0{"id":2,"method":"Browser.close"}',
        b'{"id":3,"method":"Target.createBrowserContext","params":{"proxyServer":"%b","proxyBypassList":"*"}}'
        % GATE.encode(),
        b'{"id":4,"method":"ProfileLease.checkpoint","params":{"name":"a","data":[1.5,null]}}',
        b'{"id":5,"method":"ProfileLease.flag","params":{"reason":"\xeb"}}',  # not UTF-8
        b'{"id":6,"method":"Target.closeTarget","params":{"targetId":"T"}}',
    ],
    leveldb: [b"\1\3abc\2\5\7\0\4\x40\1a\1z\6\0\4", _INDEX, b"\x0e\x34" + _INDEX, _table(_INDEX, 0)],
    manifest: [
        b"profilelease-snapshot 1\npack %b 100\ndir 700 Default\nfile 600 Default/a\\0040b\nchunk %b 10 %b 5\n"
        % (_PACK, b"a" * 64, _PACK),
        b"profilelease-snapshot 2\npack %b 100\nchunk %b 10 %b 5\n" % (_PACK, b"a" * 64, _PACK),
    ],
    cookies: [
        b"# Netscape HTTP Cookie File\n#HttpOnly_.shop.example\tTRUE\t/\tTRUE\t2000000000\tlogin\tabc\n",
        b'{"cookies":[{%b,"sameSite":"None","partitionKey":"https://a.example"}],"origins":[{"origin":'
        b'"https://shop.example:8443","localStorage":[{"name":"k","value":"v"}]}]}' % _COOKIE,
    ],
    csv: [
        b'name,dir,proxy,account,tags,browser\nshop-1,/a/b,socks5://u:p%40@host:1080,ann,"a,b",/bin/c\n',
        "sep=;\r\nName;Proxy\r\nladen-ü;https://[::1]:8080\r\n".encode("utf-16"),
    ],
    operations: [
        b"application/x-www-form-urlencoded\0rest_route=/wp/v2/posts\0action=heartbeat&calls[0][op]=a&card=4111",
        b'application/json\0\0{"type":"batch","calls":[{"method":"cart.add"},[{"op":7}],{"a":{"b":[1]}}]}',
        b'text/plain\0operationName=A\0[{"operationName":"A","query":"query A { a { ...F } } fragment F on T { b }"}]',
        b'multipart/form-data; boundary=B\0\0--B\r\nContent-Disposition: form-data; name="action"\r\n\r\nsave\r\n'
        b"--B\r\nContent-Disposition: form-data; name*=utf-8''f; filename*=utf-8''a\r\n\r\nx\r\n--B--\r\n",
    ],
    rules: [
        b"shop.example/api/*/items/{id}\npost\ncart.*\napi/v1/items/17;a=b?c=d\ncart.add",
        b"https://Shop.example:443/action=a#b\nGET\n-\n\n",
        b"*/trash*\nGET\n\ntrash?id=1\n",
        b"wss://*.example\n\n\n\n",
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}
