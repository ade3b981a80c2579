"""`debugger_address`, and the port that a launcher asks for: whom they serve, and how a launch fails."""

import contextlib
import json
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import profilelease
from tests.support.clients.tools import Cdp, add, cdp, decided, started
from tests.support.needs import need
from tests.support.network.loopback import free_port
from tests.support.product import stores
from tests.support.systems.other_user import connect_as_stranger
from tests.support.waiting import until

OPENS = """url => new Promise(tell => {
    const socket = new WebSocket(url);
    socket.onopen = () => tell(true);
    socket.onerror = () => tell(false);
})"""


@pytest.fixture(autouse=True)
def _profile():
    add(browser="chromium-headless-shell")


def ask(address, path, method="GET", **headers):
    request = urllib.request.Request(f"http://{address}{path}", headers=headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def read(address, path, method="GET"):
    status, body = ask(address, path, method)
    assert status == 200, body
    return json.loads(body)


def split(address):
    host, port = address.split(":")
    return host, int(port)


@contextlib.contextmanager
def launched(lease, *flags):
    """Yields the address that the shim announces."""
    with started(lease.executable_path, *flags, stderr=subprocess.PIPE) as shim:
        yield next(line for line in shim.stderr if line.strip()).split("/")[2]
        shim.terminate()


@pytest.fixture(params=["debugger_address", "a launcher's port"])
def address(request):
    with profilelease.acquire("shop-1") as lease:
        if request.param == "debugger_address":
            yield lease.debugger_address
        else:
            with launched(lease, "--remote-debugging-port=0", "--remote-allow-origins=*") as announced:
                assert announced != lease.debugger_address
                yield announced


def sockets_of(address):
    pages = [read(address, "/json/version"), read(address, "/json")[0]]
    return [page["webSocketDebuggerUrl"] for page in pages]


def test_a_python_client_opens_drives_and_closes_a_tab(address, shop):
    tab = read(address, f"/json/new?{shop.url}/login?account=ann", "PUT")
    until(lambda: shop.requests)
    assert ask(address, f"/json/activate/{tab['id']}")[0] == 200
    with connect(tab["webSocketDebuggerUrl"]) as page:
        reply = Cdp(page).send("Runtime.evaluate", expression="6 * 7")
        assert (reply["result"]["result"]["value"], reply.get("sessionId")) == (42, None)
        assert ask(address, f"/json/close/{tab['id']}")[0] == 200
        with pytest.raises(ConnectionClosed):
            list(page)
    with pytest.raises(InvalidStatus, match="404"):
        connect(tab["webSocketDebuggerUrl"])
    assert ask(address, f"/json/new?{shop.url}")[0] == 404  # a GET has no effect


def test_another_user_is_refused_although_it_knows_every_url(address):
    for url in sockets_of(address):
        with connect(url), pytest.raises(InvalidStatus, match="403"):
            connect(url, sock=connect_as_stranger(socket.AF_INET, split(address)))
    with connect_as_stranger(socket.AF_INET, split(address)) as stranger:
        stranger.sendall(f"GET /json HTTP/1.1\r\nHost: {address}\r\n\r\n".encode())
        assert stranger.recv(12) == b"HTTP/1.1 403"


def test_a_web_page_in_the_same_user_s_browser_is_refused_although_it_knows_every_url(address, shop):
    tab = read(address, "/json/new", "PUT")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=need("chromium-headless-shell"),
            args=["--host-resolver-rules=MAP rebound.test 127.0.0.1"],
        )
        page = browser.new_page()
        page.goto(shop.url)
        assert page.evaluate(OPENS, f"ws{shop.url.removeprefix('http')}/socket")
        assert [url for url in sockets_of(address) if page.evaluate(OPENS, url)] == []
        page.evaluate("url => fetch(url, {mode: 'no-cors'})", f"http://{address}/json/close/{tab['id']}")
        assert page.goto(f"http://{address}/json/version").status == 403
        page.goto(f"http://rebound.test:{split(address)[1]}/")  # a site that now points its name at loopback
        assert page.evaluate("fetch('/json/version').then(answer => answer.status)") == 403
    assert tab["id"] in [each["id"] for each in read(address, "/json")]


def test_the_port_is_the_one_asked_for_on_loopback_alone_and_ends_with_its_browser():
    port = free_port()
    with profilelease.acquire("shop-1") as lease:
        flags = [f"--remote-debugging-port={port}", "--remote-debugging-address=0.0.0.0"]
        for _ in range(2):
            with launched(lease, *flags) as announced:
                assert announced == f"127.0.0.1:{port}"
                assert read(announced, "/json/version")
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection(("127.0.0.2", port))
        with launched(lease, "--remote-debugging-port=0") as announced:
            file = Path(lease.user_data_dir, "DevToolsActivePort")
            number, path = file.read_text().splitlines()
            assert sockets_of(announced)[0] == f"ws://127.0.0.1:{number}{path}"
        until(lambda: not file.exists())
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(split(announced))
        assert "Chromium" in subprocess.check_output([lease.executable_path, "--version"], text=True)
    with pytest.raises(ConnectionRefusedError), cdp(lease):
        pass


def test_a_launcher_on_a_pipe_goes_on_without_a_port_that_is_taken(shop, caplog):
    with profilelease.acquire("shop-1") as lease, sync_playwright() as playwright:
        flags = [f"--remote-debugging-port={shop.port}"]
        context = playwright.chromium.launch_persistent_context(**lease.playwright_options, args=flags)
        assert context.new_page().goto(shop.url).ok
    assert f"debugging port {shop.port}, which cannot be opened" in caplog.text


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--remote-debugging-port={taken}", "Address already in use"),
        ("--remote-debugging-port=65536", "up to 65535"),
        ("--user-data-dir=/nowhere", "another directory"),
        ("--proxy-server=http://ann:SECRET@proxy.test", "a proxy of its own"),
        ("--type=nonsense", "did not start"),
    ],
)
def test_a_failed_launch_is_explained_in_the_log_and_frees_the_profile(flag, cause, shop, caplog):
    flags = ["--remote-debugging-port=0", flag.format(taken=shop.port)]
    with pytest.raises(subprocess.CalledProcessError) as failure, profilelease.acquire("shop-1") as lease:
        subprocess.run(
            [lease.executable_path, *flags], capture_output=True, text=True, check=True, timeout=90
        )

    output = failure.value.stderr
    assert cause in output
    assert cause in caplog.text
    (event,) = [event for event in stores.trail("shop-1") if event.kind == "launch_failed"]
    assert "SECRET" not in output + event.detail["warning"]
    assert stores.profile("shop-1").state == decided()["state"] == "available"
