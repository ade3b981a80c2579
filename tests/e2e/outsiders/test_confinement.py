"""An outsider's CDP client gets the account, and none of the files that the test puts on the host."""

import base64
import json
import socket

import pytest
import socks as pysocks

from examples.shop import Response
from profilelease.cdp import frames
from tests.support.clients.tools import cdp
from tests.support.needs import need
from tests.support.network.site import Site
from tests.support.product.commands import cli
from tests.support.product.outsiders import outsiders_lease
from tests.support.tiers import BASIC
from tests.support.waiting import until

SECRET = "the-hosts-own-text"
TRIES_OPENERS = '#!/bin/sh\ncase "$*" in *--user-data-dir*) xdg-email mailto:a; xdg-open a:b;; esac\n'


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        yield site


@pytest.fixture(scope="module")
def user_home(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture(scope="module")
def secret(tmp_path_factory):
    (path := tmp_path_factory.mktemp("host") / "secret.txt").write_text(SECRET)
    return path


@pytest.fixture(scope="module")
def lease(tmp_path_factory, user_home):
    """The full browser, which has pages of its own, shortcuts and a Downloads folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROFILELEASE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("HOME", str(user_home))
        for name in ("xdg-email", "xdg-open"):
            (user_home / name).write_text(f'#!/bin/sh\necho "$@" >> {user_home}/opened\n')
            (user_home / name).chmod(0o755)
        patch.setenv("PATH", str(user_home), prepend=":")
        (program := user_home / "chromium").write_text(f'{TRIES_OPENERS}exec {need("chromium")} "$@"\n')
        program.chmod(0o755)
        cli("add", "shop-1", "--browser", program)
        with outsiders_lease(ttl=120) as lease:
            yield lease


@pytest.fixture
def browser(lease):
    with cdp(lease) as browser:
        before = set(tabs(browser))
        yield browser
    with cdp(lease) as browser:
        for tab in set(tabs(browser)) - before:
            browser.send("Target.closeTarget", targetId=tab)


def targets(browser):
    return browser.send("Target.getTargets", filter=[{}])["result"]["targetInfos"]


def tabs(browser):
    return {info["targetId"]: info["url"] for info in targets(browser) if info["type"] == "page"}


def refusal(reply):
    return reply.get("error", {}).get("message", f"it was not refused: {reply}")


def evaluate(browser, session, script, **more):
    reply = browser.send(
        "Runtime.evaluate", session, expression=script, awaitPromise=True, userGesture=True, **more
    )
    return reply.get("result", {}).get("result", {})


def visit(browser, url):
    session = browser.visit(url)
    until(lambda: evaluate(browser, session, "document.readyState").get("value") == "complete", "the page")
    return session


def event(browser, method, **wanted):
    while True:
        message = json.loads(browser.socket.recv(timeout=60))
        if message.get("method") == method and wanted.items() <= message["params"].items():
            return message["params"]


def go_to(browser, session, path):
    """With no wait for the reply, so that the events which follow are still to be read."""
    call = {"method": "Runtime.evaluate", "params": {"expression": f"location = {path!r}"}}
    browser.socket.send(json.dumps({"id": 0, "sessionId": session, **call}))


@BASIC
def test_no_page_but_the_webs_opens(browser, site, secret):
    page = visit(browser, f"{site.url}/downloads")
    file = secret.as_uri()
    for url in (file, f" {file}", file.upper(), f"view-source:{file}", "chrome://version", "about:version"):
        assert "opens only" in refusal(browser.send("Page.navigate", page, url=url))
        assert "opens only" in refusal(browser.send("Target.createTarget", url=url))
        assert "opens only" in refusal(browser.send("Network.loadNetworkResource", page, url=url, options={}))
    assert evaluate(browser, page, "document.body.innerText")["value"] == "Download"


def test_the_browser_reads_the_url_that_was_checked(browser, site, secret):
    page = visit(browser, f"{site.url}/downloads")
    for first, second in [(secret.as_uri(), site.url), (site.url, secret.as_uri())]:
        params = f'{{"url":"{first}","\\u0075rl":"{second}"}}'
        browser.socket.send(f'{{"id":0,"sessionId":"{page}","method":"Page.navigate","params":{params}}}')
        assert evaluate(browser, page, "location.protocol").get("value") in ("http:", None)
    assert all(url.startswith(("http", "about:blank")) for url in tabs(browser).values())


def test_a_script_with_universal_access_and_a_redirect_reach_no_file(browser, site, secret):
    page, file = visit(browser, f"{site.url}/downloads"), secret.as_uri()
    frame = browser.send("Page.getFrameTree", page)["result"]["frameTree"]["frame"]["id"]
    world = browser.send("Page.createIsolatedWorld", page, frameId=frame, grantUniveralAccess=True)
    script = f"""(async () => {{
        const frame = Object.assign(document.createElement("iframe"), {{src: {file!r}}});
        document.body.append(frame);
        const request = new XMLHttpRequest();
        try {{ request.open("GET", {file!r}, false); request.send(); }} catch {{}}
        const fetched = await fetch({file!r}).then(answer => answer.text(), () => "");
        return "read: " + fetched + request.responseText + (frame.contentDocument?.body?.innerText ?? "");
    }})()"""
    found = evaluate(browser, page, script, contextId=world["result"]["executionContextId"])
    assert found["value"] == "read: "

    site.routes["GET", "/away"] = lambda request: Response(status=302, headers={"Location": file})
    assert "errorText" in browser.send("Page.navigate", page, url=f"{site.url}/away").get(
        "result", ["errorText"]
    )
    assert SECRET not in str(evaluate(browser, page, "document.body.innerText"))


def test_a_link_to_a_file_is_neither_downloaded_nor_opened(browser, site, secret):
    page, file = visit(browser, f"{site.url}/downloads"), secret.as_uri()
    browser.send("Browser.setDownloadBehavior", behavior="allow", downloadPath="/")
    frame = browser.send("Page.getFrameTree", page)["result"]["frameTree"]["frame"]["id"]
    world = browser.send("Page.createIsolatedWorld", page, frameId=frame, grantUniveralAccess=True)
    script = f"""Object.assign(document.createElement("a"), {{href: {file!r}, download: "a"}}).click();
        open({file!r}); setTimeout(() => document.links[0].click(), 500)"""
    params = {"expression": script, "userGesture": True, "contextId": world["result"]["executionContextId"]}
    call = {"id": 0, "sessionId": page, "method": "Runtime.evaluate", "params": params}
    browser.socket.send(json.dumps(call))
    first = event(browser, "Browser.downloadProgress", state="completed")
    data = browser.send("ProfileLease.download", file=first["guid"])["result"]["data"]
    assert base64.b64decode(data) == bytes(1 << 20)
    assert [url for url in tabs(browser).values() if url.startswith("file")] == []


def test_the_browser_finds_no_program_to_open_links_with(browser, user_home):
    assert not (user_home / "opened").exists()


def test_a_route_cannot_turn_a_request_to_a_file_or_cover_the_whole_browser(browser, site, secret):
    page = visit(browser, f"{site.url}/downloads")
    assert "only on a page's session" in refusal(browser.send("Fetch.enable"))
    other = browser.send("Target.attachToBrowserTarget")["result"]["sessionId"]
    assert "only on a page's session" in refusal(browser.send("Fetch.enable", other))
    reply = browser.send("Fetch.continueRequest", page, requestId="1", url=secret.as_uri())
    assert "opens only" in refusal(reply)


def test_only_a_file_that_was_sent_can_be_uploaded_or_dragged(browser, site, secret, lease):
    page = visit(browser, f"{site.url}/upload")
    field = evaluate(browser, page, "document.forms[0].file")["objectId"]
    sent = browser.send("ProfileLease.upload", name="mine é.txt", data=base64.b64encode(b"my own").decode())
    mine = sent["result"]["file"]
    for path in (str(secret), f"{mine}/../../../../../../../..{secret}", str(secret.parent), None):
        reply = browser.send("DOM.setFileInputFiles", page, objectId=field, files=[mine, path])
        assert "cannot name the server's files" in refusal(reply)
        data = {"items": [], "files": [path], "dragOperationsMask": 1}
        reply = browser.send("Input.dispatchDragEvent", page, type="drop", x=20, y=20, data=data)
        assert "cannot name the server's files" in refusal(reply)

    assert browser.send("DOM.setFileInputFiles", page, objectId=field, files=[mine])["result"] == {}
    chosen = evaluate(browser, page, "document.forms[0].file.files[0]")["objectId"]
    assert browser.send("DOM.getFileInfo", page, objectId=chosen)["result"] == {"path": mine}
    evaluate(browser, page, "document.forms[0].submit()")
    body = until(lambda: [r.body for r in site.requests if r.method == "POST"], "the upload")[-1]
    assert 'filename="mine é.txt"'.encode() in body
    assert b"my own" in body


def test_a_dropped_link_and_the_browsers_shortcuts_open_nothing(browser, site, secret):
    page = visit(browser, f"{site.url}/downloads")
    before = tabs(browser)
    browser.send("Target.setDiscoverTargets", discover=True)
    data = {"items": [{"mimeType": "text/uri-list", "data": secret.as_uri()}], "dragOperationsMask": 3}
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", page, type=kind, x=200, y=200, data=data)
    for letter in "HJW":  # the history, the downloads, and closing the tab
        key = {"windowsVirtualKeyCode": ord(letter), "nativeVirtualKeyCode": ord(letter), "modifiers": 2}
        browser.send("Input.dispatchKeyEvent", page, type="rawKeyDown", code=f"Key{letter}", **key)
    assert evaluate(browser, page, "fetch('/counter').then(answer => answer.text())").get("value") == "0"
    assert {url for tab, url in tabs(browser).items() if tab not in before} <= {"about:blank#blocked"}


def test_a_download_goes_to_the_lease_whatever_folder_is_named(browser, site, tmp_path):
    page = visit(browser, f"{site.url}/downloads")
    for method, session in [("Browser.setDownloadBehavior", None), ("Page.setDownloadBehavior", page)]:
        assert browser.send(method, session, behavior="allow", downloadPath=str(tmp_path))["result"] == {}
        go_to(browser, page, "/download?mb=0.1")
        done = event(browser, "Browser.downloadProgress", state="completed")
        assert "filePath" not in done
        chunk = browser.send("ProfileLease.download", file=done["guid"])["result"]
        assert (base64.b64decode(chunk["data"]), chunk["eof"]) == (bytes(104857), True)
    assert list(tmp_path.iterdir()) == []


def test_no_download_falls_back_to_the_users_folder(lease, browser, site, user_home):
    with cdp(lease) as other:
        other.send("Browser.setDownloadBehavior", behavior="allow", downloadPath="/")
    browser.send("Browser.setDownloadBehavior", behavior="default", eventsEnabled=True)
    context = browser.send("Target.createBrowserContext", disposeOnDetach=True)["result"]
    for place in ({}, context):
        tab = browser.send("Target.createTarget", url="about:blank", **place)["result"]
        page = browser.send("Target.attachToTarget", flatten=True, **tab)["result"]["sessionId"]
        go_to(browser, page, f"{site.url}/download?mb=0.1")
        while (state := event(browser, "Browser.downloadProgress")["state"]) == "inProgress":
            pass
        assert state == "canceled"
    assert list(user_home.rglob("zeros*")) == []


def test_only_a_download_can_be_read(browser, secret):
    for name in (str(secret), f"../../../../../../../..{secret}", "../card"):
        assert "No such download" in refusal(browser.send("ProfileLease.download", file=name))
        browser.send("ProfileLease.removeFile", file=name)
        assert "cannot name" in refusal(browser.send("ProfileLease.upload", file=name, data="AAAA"))
    for name in (str(secret), "..", "", "x" * 256, "a\0b"):
        assert "with no folder" in refusal(browser.send("ProfileLease.upload", name=name))
    for method, params in (("download", {"file": None}), ("upload", {"file": None}), ("upload", {"name": 7})):
        assert "InvalidInput" in refusal(browser.send(f"ProfileLease.{method}", **params))
    assert secret.read_text() == SECRET


def test_flags_and_the_ways_round_the_list_and_the_gate_are_refused(browser, site):
    (tab, *_) = tabs(browser)
    for method in (
        "Browser.getBrowserCommandLine",
        "SystemInfo.getInfo",
        "Tracing.start",
        "Extensions.loadUnpacked",
        "Target.sendMessageToTarget",
        "Target.exposeDevToolsProtocol",
        "Target.openDevTools",
    ):
        assert f"may not call {method}" in refusal(browser.send(method, targetId=tab))
    assert "flat sessions" in refusal(browser.send("Target.attachToTarget", targetId=tab))
    nested = {"autoAttach": True, "waitForDebuggerOnStart": False}
    assert "flat sessions" in refusal(browser.send("Target.setAutoAttach", **nested))
    assert "proxy of its own" in refusal(browser.send("Target.createBrowserContext", proxyServer=site.url))
    assert "videoCapture" in refusal(browser.send("Browser.grantPermissions", permissions=["videoCapture"]))


def test_a_client_has_only_its_own_sessions(lease, browser, site):
    with cdp(lease) as other:
        page = other.visit(f"{site.url}/downloads")
        assert "not found" in refusal(browser.send("Runtime.evaluate", page, expression="1"))


def test_a_call_cannot_carry_another_inside_a_string(lease):
    with cdp(lease) as browser:
        browser.socket.send('{"id":1,"method":"Browser.getVersion","params":{"a":"\0"}}')
        reply = json.loads(browser.socket.recv(timeout=60))
        assert (reply["id"], reply["error"]["code"]) == (1, frames.MALFORMED)


def test_the_browsers_own_pages_and_extensions_are_out_of_sight_and_reach(tmp_path, site):
    """An extension of the profile can open what no client may."""
    extension = tmp_path / "extension"
    extension.mkdir()
    manifest = {"manifest_version": 3, "name": "e", "version": "1", "background": {"service_worker": "e.js"}}
    (extension / "manifest.json").write_text(json.dumps(manifest | {"permissions": ["tabs"]}))
    (extension / "e.js").write_text(
        "chrome.tabs.onUpdated.addListener((id, change, tab) => {"
        "  if (tab.url.endsWith('/downloads')) chrome.tabs.update(id, {url: 'chrome://version'});"
        "});"
    )
    program = tmp_path / "chromium"
    program.write_text(f'#!/bin/sh\nexec {need("chromium")} --load-extension={extension} "$@"\n')
    program.chmod(0o755)
    cli("add", "shop-1", "--browser", program)
    with outsiders_lease() as lease, cdp(lease) as browser:
        tab = browser.send("Target.createTarget", url="about:blank")["result"]["targetId"]
        page = browser.send("Target.attachToTarget", targetId=tab, flatten=True)["result"]["sessionId"]

        def taken():
            seen = len(site.requests)
            go_to(browser, page, f"{site.url}/downloads")  # until the extension is up
            until(lambda: len(site.requests) > seen or tab not in tabs(browser), "the visit")
            return tab not in tabs(browser)

        until(taken, "the tab's end", timeout_s=90)
        assert "not found" in refusal(browser.send("Runtime.evaluate", page, expression="1"))
        assert [info["url"] for info in targets(browser) if info["url"].startswith("chrome")] == []


def test_a_guards_own_port_answers_nothing_that_comes_through_an_outsiders_gate(lease):
    """The lease may reach loopback here, as under --allow-private."""
    host, port = lease.debugger_address.split(":")
    request = f"GET /json/version HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
    through_gate = pysocks.socksocket()
    through_gate.set_proxy(pysocks.SOCKS5, host, int(lease.proxy_url.rpartition(":")[2]))
    for connection, status in [(through_gate, b"403"), (socket.socket(), b"200")]:
        with connection:
            connection.connect((host, int(port)))
            connection.sendall(request)
            assert connection.recv(12).endswith(status)
