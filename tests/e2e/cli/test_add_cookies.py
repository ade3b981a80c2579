"""`add --cookies`, judged by what the site and its pages see in the first lease."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from selenium import webdriver

import profilelease
from profilelease.core.parsers.cookie_files import parse_cookie_file
from profilelease.guard import import_login
from profilelease.services.context import Fleet
from tests.support.clients.tools import cdp
from tests.support.needs import ROOT, need, need_node_package
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.tiers import BASIC
from tests.support.waiting import until

STORAGE = "Array.from(localStorage, (_, n) => localStorage.key(n)).map(k => [k, localStorage.getItem(k)])"


@pytest.fixture(autouse=True)
def _browser():
    need("chromium")


def session_login(shop, account):
    with urllib.request.urlopen(f"{shop.url}/login?account={account}&cookie=session") as response:
        return response.headers["Set-Cookie"].split(";")[0].removeprefix("login=")


def state_file(folder, cookies=(), **storage):
    origins = [
        {"origin": origin, "localStorage": [{"name": k, "value": v} for k, v in items.items()]}
        for origin, items in storage.items()
    ]
    (path := folder / "state.json").write_text(json.dumps({"cookies": list(cookies), "origins": origins}))
    return path


def visit(name, shop, *, launch=False):
    """Who is logged in, and what the page finds in localStorage."""
    with profilelease.acquire(name, wait=60) as lease, sync_playwright() as playwright:
        if launch:
            context = playwright.chromium.launch_persistent_context(**lease.playwright_options)
        else:
            context = playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0]
        page = context.new_page()
        page.goto(f"{shop.url}/account")
        return page.locator("#account").all_inner_texts(), dict(page.evaluate(STORAGE))


@BASIC
def test_the_example_s_export_is_there_for_a_launcher_and_the_site_hears_nothing(shop, tmp_path):
    export = [sys.executable, ROOT / "examples/files/export_login.py", "--shop", shop.url]
    shop.bind_user_agent = True
    user_agent = subprocess.check_output(
        [*export, "ann", tmp_path / "state.json"], text=True, timeout=120
    ).strip()
    shop.requests.clear()

    done = cli("add", "shop-1", "--cookies", tmp_path / "state.json", "--user-agent", user_agent)

    assert (done.stdout, done.stderr) == ("Added shop-1 with 1 cookie and 1 localStorage item.\n", "")
    assert shop.requests == []
    assert visit("shop-1", shop, launch=True) == (["ann"], {"currency": "EUR"})


FILLS_EVERY_STORE = """async () => {
    localStorage.currency = 'EUR'
    const folder = await (await navigator.storage.getDirectory()).getDirectoryHandle('keys', {create: true})
    const file = await (await folder.getFileHandle('token', {create: true})).createWritable()
    await file.write('é of ann')
    await file.close()
    const shared = [1n, undefined, NaN, null]
    const opening = indexedDB.open('app', 3)
    opening.onupgradeneeded = () => {
        const [bytes, map] = [new Uint16Array([1, 513]), new Map([[1, new Set(['a'])]])]
        const login = {since: new Date(5), bytes, map, shared, again: shared, pattern: /a/g}
        opening.result.createObjectStore('login').put(login, new Date(7))
        const users = opening.result.createObjectStore('users', {keyPath: ['site', 'id']})
        users.createIndex('byRole', 'roles', {multiEntry: true})
        users.put({site: 'shop', id: 1, roles: ['buyer'], v: 'null'})
    }
    await new Promise(done => opening.onsuccess = done)
}"""
READS_A_LOGIN = """async () => {
    const result = request => new Promise(done => request.onsuccess = () => done(request.result))
    const app = await result(indexedDB.open('app'))
    const login = await result(app.transaction('login').objectStore('login').get(new Date(7)))
    return [app.version, +login.since, [...login.bytes], login.shared.map(String), login.again === login.shared]
}"""
ITS_LOGIN = [3, 5, [1, 513], ["1", "undefined", "NaN", "null"], True]


def test_all_that_playwright_exports_is_imported(shop, tmp_path, quick_browser):
    everything = {"indexed_db": True, "opfs": True}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need("chromium-headless-shell")).new_page()
        page.goto(f"{shop.url}/login?account=ann")
        page.evaluate(FILLS_EVERY_STORE)
        exported = page.context.storage_state(path=tmp_path / "state.json", **everything)

        done = cli("add", "p", "--cookies", tmp_path / "state.json", "--user-agent", "Agent/1")

        assert done.stderr == ""
        assert "1 localStorage item, 1 IndexedDB database and 2 private files" in done.stdout
        with profilelease.acquire("p") as lease:
            page = playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page()
            page.goto(f"{shop.url}/account")
            assert page.inner_text("#account") == "ann"
            assert page.evaluate(READS_A_LOGIN) == ITS_LOGIN
            assert page.context.storage_state(**everything)["origins"] == exported["origins"]


def test_an_older_playwrights_database_is_imported_and_a_bad_one_is_named(shop, tmp_path, quick_browser):
    shared = {"a": [{"bi": "1"}, {"v": "undefined"}, {"v": "NaN"}, {"v": "null"}], "id": 2}
    parts = {"since": {"d": "1970-01-01T00:00:00.005Z"}, "bytes": {"ta": {"b": "AQABAg==", "k": "ui16"}}}
    login = {
        "o": [{"k": k, "v": v} for k, v in (parts | {"shared": shared, "again": {"ref": 2}}).items()],
        "id": 1,
    }
    good = {"keyEncoded": {"d": "1970-01-01T00:00:00.007Z"}, "valueEncoded": login}
    databases = [
        {"name": name, "version": 3, "stores": [{"name": "login", "records": records}]}
        for name, records in (
            ("twice", [good, good]),
            ("app", [good]),
            ("app", []),
            ("unknown", [good | {"valueEncoded": {"secret": 1}}]),
        )
    ]
    state = json.dumps({"origins": [{"origin": shop.url, "indexedDB": databases}]})

    done = cli("add", "p", "--cookies", "-", "--user-agent", "Agent/1", input=state)

    assert done.stderr.splitlines() == [
        f"profilelease: Database {n} of the IndexedDB of {shop.url} was left out: the browser refused it."
        for n in (1, 3, 4)
    ]
    with profilelease.acquire("p") as lease, sync_playwright() as playwright:
        page = playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page()
        page.goto(shop.url)
        assert page.evaluate("indexedDB.databases()") == [{"name": "app", "version": 3}]
        assert page.evaluate(READS_A_LOGIN) == ITS_LOGIN


def test_the_site_gets_cookies_whose_file_leaves_things_unsaid(shop, quick_browser):
    cookie = {"value": "1", "domain": "localhost"}
    saved = [
        cookie | {"name": "default", "sameSite": "Default"},
        cookie | {"name": "zero", "expires": 0},
        cookie | {"name": "partitioned", "secure": True, "partitionKey": "http://localhost"},
    ]
    cli("add", "p", "--cookies", "-", input=json.dumps(saved))
    with profilelease.acquire("p") as lease, cdp(lease) as browser:
        browser.visit(f"http://localhost:{shop.port}/")
    assert sorted(shop.requests[0].headers["Cookie"].split("; ")) == ["default=1", "partitioned=1", "zero=1"]


def test_it_says_what_a_site_may_bind_the_login_to(shop, quick_browser):
    shop.bind_user_agent = True
    login = f"{shop.host}\tFALSE\t/\tFALSE\t0\tlogin\t{session_login(shop, 'ann')}\n"
    robot_test = "shop.example\tFALSE\t/\tTRUE\t0\tcf_clearance\tsecret\n"

    said = cli("add", "p", "--cookies", "-", input=login + robot_test).stderr

    assert "Line 2 is one that Cloudflare may bind to the machine that it came from" in said
    assert "profilelease set p --user-agent" in said
    cli("set", "p", "--user-agent", shop.requests[0].headers["User-Agent"])
    assert visit("p", shop) == (["ann"], {})


PUPPETEER_EXPORTS = """
import puppeteer from "puppeteer-core";
const browser = await puppeteer.launch({ executablePath: process.argv[1], args: ["--no-sandbox"], headless: "shell" });
await (await browser.newPage()).goto(process.argv[2]);
console.log(JSON.stringify(await browser.cookies(), null, 2));
await browser.close();
"""


def from_puppeteer(shop, folder):
    need_node_package("puppeteer-core")
    script = ["node", "--input-type=module", "--eval", PUPPETEER_EXPORTS, need("chromium-headless-shell")]
    url = f"{shop.url}/login?account=ann&cookie=session"
    return subprocess.check_output([*script, url], cwd=ROOT / "examples", text=True, timeout=120)


def from_selenium(shop, folder):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium-headless-shell")
    options.add_argument("--no-sandbox")
    options.add_argument("--remote-debugging-pipe")  # or the browser outlives the script that starts it
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        driver.get(f"{shop.url}/login?account=ann")
        return json.dumps(driver.get_cookies())


def from_wget(shop, folder):
    flags = ["--no-config", "--no-hsts", "-qO-", "--keep-session-cookies", "--save-cookies", folder / "wget"]
    subprocess.run(
        [need("wget"), *flags, f"{shop.url}/login?account=ann&cookie=session"], check=True, timeout=60
    )
    text = (folder / "wget").read_text()
    assert f"{shop.host}:{shop.port}\t" in text
    return text


def as_cookie_editor_writes_it(shop, folder):
    cookie = {"name": "login", "value": session_login(shop, "ann"), "domain": shop.host, "hostOnly": True}
    cookie |= {"path": "/", "secure": False, "httpOnly": True, "sameSite": None, "storeId": None}
    return json.dumps([cookie | {"session": False, "expirationDate": time.time() + 3600.5}], indent=4)


@pytest.mark.parametrize(
    ("export", "lasts"),
    [(from_puppeteer, False), (from_selenium, True), (from_wget, False), (as_cookie_editor_writes_it, True)],
)
def test_the_site_sees_the_login_of_each_tool_s_file_as_windows_saves_it(export, lasts, shop, tmp_path):
    (tmp_path / "file").write_text(export(shop, tmp_path), encoding="utf-8-sig", newline="\r\n")
    shop.requests.clear()

    done = cli("add", "p", "--browser", need("chromium-headless-shell"), "--cookies", tmp_path / "file")

    assert done.stdout == "Added p with 1 cookie and 0 localStorage items.\n"
    assert "left out" not in done.stderr
    with profilelease.acquire("p") as lease, cdp(lease) as browser:
        (cookie,) = browser.send("Storage.getCookies")["result"]["cookies"]
        browser.visit(f"{shop.url}/account")
    assert cookie["session"] != lasts
    assert cookie["httpOnly"] or export is from_wget  # which does not record it
    assert [request.account for request in shop.requests if request.path == "/account"] == ["ann"]


KILLED_IN_A_STEP = """
import signal, profilelease
from websockets.sync.client import connect
with profilelease.acquire("p") as lease, connect(lease.cdp_url, open_timeout=120):
    with lease.step("pay", sensitive=True):
        print(flush=True)
        signal.pause()
"""


def test_a_session_cookie_and_storage_survive_a_kill_of_the_first_browser(shop, tmp_path):
    cookie = {"name": "login", "value": session_login(shop, "ann"), "domain": shop.host, "expires": -1}
    items = {"large": "x" * 2_000_000, "__proto__": '"); alert("é😀\u2028', "": "no name"}
    storage = {"https://a.example": {"k": "v"}, shop.url: items}
    cli("add", "p", "--dir", tmp_path / "p", "--cookies", state_file(tmp_path, [cookie], **storage))

    with subprocess.Popen([sys.executable, "-c", KILLED_IN_A_STEP], stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline()
            (browser,) = [e.detail["pid"] for e in stores.trail("p") if e.kind == "browser_started"]
            os.killpg(browser, signal.SIGKILL)
        finally:
            worker.kill()
    until(lambda: stores.profile("p").state == "manual_review")
    cli("resolve", "p", "--as", "cancel")

    assert visit("p", shop) == (["ann"], items)


def test_each_cookie_that_is_left_out_is_reported_and_the_rest_are_kept(shop, tmp_path):
    (tmp_path / "cookies.txt").write_text(
        "# Netscape HTTP Cookie File\n"
        ".co.uk\tTRUE\t/\tFALSE\t0\twide\tsecret-1\n"
        "shop.example\tFALSE\t/\tFALSE\t1\told\tsecret-2\n"
        f"#HttpOnly_{shop.host}\tFALSE\t/\tFALSE\t0\tlogin\treplaced\n"
        f"#HttpOnly_{shop.host}\tFALSE\t/\tFALSE\t0\tlogin\t{session_login(shop, 'bob')}\n"
    )

    done = cli("add", "p", "--cookies", tmp_path / "cookies.txt")

    expired, refused, replaced, _binding = done.stderr.splitlines()
    assert "Line 4 was left out: line 5 has the same name" in replaced
    assert "Line 3 was left out: it has expired" in expired
    assert "Line 2 was left out: the browser refused it" in refused
    assert "secret" not in done.stderr
    assert visit("p", shop) == (["bob"], {})


def test_storage_that_the_browser_refuses_is_reported(tmp_path):
    storage = {"https://full.example": {"a": "x" * 6_000_000, "b": "fits"}}

    done = cli("add", "p", "--cookies", state_file(tmp_path, **storage))

    assert "refused 1 of the 2 localStorage items of https://full.example" in done.stderr
    assert done.stdout == "Added p with 0 cookies and 1 localStorage item.\n"


@BASIC
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"cookies": [', "JSON is broken"),
        ('[{"name": "a", "value": "b", "domain": "a.example"}, {}]', "entry 2"),
        (".co.uk\tTRUE\t/\tFALSE\t0\ta\tb", "the browser refused it"),
    ],
)
def test_a_bad_file_registers_nothing(text, cause, home):
    assert cause in cli("add", "p", "--cookies", "-", input=text, code=2).stderr
    assert report("list") == []
    assert not list(home.rglob("Local State"))


def test_a_directory_with_files_is_not_overwritten(tmp_path):
    (tmp_path / "Local State").write_text("{}")
    text = "a.example\tFALSE\t/\tFALSE\t0\ta\tb"

    done = cli("add", "p", "--dir", tmp_path, "--cookies", "-", input=text, code=2)

    assert "already has files" in done.stderr
    assert os.listdir(tmp_path) == ["Local State"]


def test_a_killed_import_registers_nothing_and_can_be_repeated(tmp_path):
    many = {f"https://site-{n}.example": {"k": "v"} for n in range(500)}
    add = ["add", "p", "--dir", tmp_path / "p", "--cookies", tmp_path / "state.json"]
    state_file(tmp_path, **many)
    with subprocess.Popen([*PROFILELEASE, *add]) as adding:
        until(Path(tmp_path, "p/.profilelease/import/Default/Local Storage").exists)
        adding.kill()
    assert report("list") == []

    state_file(tmp_path, **{"https://a.example": {"k": "v"}})
    assert "1 localStorage item" in cli(*add).stdout


def test_local_storage_that_misses_the_close_is_imported_again(shop, tmp_path, monkeypatch, quick_browser):
    losing, store = iter(["(() => 1)"]), import_login._STORE_ITEMS  # it says that it has stored the one item

    class Script:
        def __format__(self, _):
            return next(losing, store)

    monkeypatch.setattr(import_login, "_STORE_ITEMS", Script())
    file = state_file(tmp_path, [], **{shop.url: {"token": "t"}})
    with Fleet() as fleet:
        import_login.add_with_login(fleet, "p", {}, parse_cookie_file(file.read_bytes(), time.time()))

    assert visit("p", shop)[1] == {"token": "t"}
