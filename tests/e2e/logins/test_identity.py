"""Every browser of a profile has one User-Agent and one list of languages, as the site sees them."""

import json
import os
import sys

import pytest
from playwright.sync_api import sync_playwright
from selenium import webdriver
from websockets.sync.client import connect

import profilelease
from examples.shop import Response
from profilelease.core.change import Change
from profilelease.services.context import Fleet
from tests.support.clients.tools import EXAMPLES, cdp, finish, log_in, started, visit, xvfb
from tests.support.needs import need, need_node_package
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.product.workers import jar_values
from tests.support.serving.servers import Server
from tests.support.tiers import BASIC
from tests.support.waiting import until

SHELL = "chromium-headless-shell"
WINDOWS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/131.0.0.0 Safari/537.36 Edg/131.0.0.0"
)
HINTS = [f"Sec-CH-UA{each}" for each in ("", "-Platform", "-Mobile")]
DETAILED_HINTS = [
    f"Sec-CH-UA-{each}" for each in ("Full-Version-List", "Platform-Version", "Arch", "Bitness")
]
SENDERS = {"page", "worker", "shared", "service"}
TELL = "const tell = by => fetch(`/told?by=${by}&agent=${navigator.userAgent}&webdriver=${navigator.webdriver}`);"
PAGE = f"""<link rel=icon href=data:,><script>{TELL}
new Worker('/worker.js'); new SharedWorker('/shared.js');
navigator.serviceWorker.register('/service.js');
navigator.serviceWorker.ready.then(({{active}}) => tell('page').then(() => active.postMessage(0)))</script>"""
PUPPETEER = """import puppeteer from "puppeteer-core";
const {PROFILELEASE_EXECUTABLE_PATH: executablePath, PROFILELEASE_USER_DATA_DIR: userDataDir} = process.env;
const browser = await puppeteer.launch({executablePath, userDataDir, pipe: true});
await (await browser.newPage()).goto(process.argv[1]);
await browser.close();"""


@pytest.fixture
def shop(shop):
    """It binds its logins. /everyone has a page and each kind of worker send a request."""
    shop.bind_user_agent = True
    shop.routes["GET", "/everyone"] = lambda _: Response(
        PAGE, headers={"Accept-CH": ",".join(DETAILED_HINTS)}
    )
    for name in ("worker", "shared"):
        shop.serve(f"/{name}.js", f"{TELL} tell('{name}')", "text/javascript")
    shop.serve("/service.js", f"{TELL} onmessage = e => e.waitUntil(tell('service'))", "text/javascript")
    shop.serve("/person", "<script>fetch('/login?account=ann').then(() => location = '/everyone')</script>")
    return shop


def sent(shop, header):
    return {request.headers[header] for request in shop.requests}


def hear_everyone(shop):
    """The page's own request."""

    def told():
        return {request.fields["by"]: request for request in shop.requests if request.path == "/told"}

    until(lambda: told().keys() == SENDERS, "the page and its workers")
    assert {request.fields["agent"] for request in told().values()} == sent(shop, "User-Agent")
    return told()["page"]


def everyone_over_cdp(shop):
    shop.requests.clear()
    with profilelease.acquire("shop-1") as lease, cdp(lease) as browser:
        browser.visit(f"{shop.url}/everyone")
        return hear_everyone(shop)


def in_a_window(shop, monkeypatch, path):
    shop.requests.clear()
    with xvfb() as display, monkeypatch.context() as patch:
        patch.setenv("DISPLAY", display)
        with started(*PROFILELEASE, "open", "shop-1", shop.url + path) as window:
            page = hear_everyone(shop)
            until(lambda: jar_values("shop-1"), "the login to be saved")
            window.terminate()
            assert window.wait(60) == 0
    return page


def with_playwright(shop, path="/account", **options):
    with profilelease.acquire("shop-1") as lease, sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(**lease.playwright_options, **options)
        context.pages[0].goto(shop.url + path)
        context.new_page().goto(f"{shop.url}/cart")


def with_selenium(shop, *flags):
    with profilelease.acquire("shop-1") as lease:
        options = webdriver.ChromeOptions()
        options.binary_location = lease.executable_path
        for flag in (
            "--headless",
            "--remote-debugging-pipe",
            f"--user-data-dir={lease.user_data_dir}",
            *flags,
        ):
            options.add_argument(flag)
        with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
            driver.get(f"{shop.url}/account")


def as_an_earlier_release_left_it():
    def forget(situation):
        (change := Change(situation)).set(identity=None)
        return change

    with Fleet() as fleet:
        fleet.store.update("shop-1", forget)


def test_one_login_lasts_through_every_way_of_using_a_profile(shop, postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path / "snapshots"))
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium"))
    account = f"{shop.url}/account"
    cli("add", "shop-1", "--check-url", account, "--logged-in", "#account")
    first = in_a_window(shop, monkeypatch, "/person")
    assert first.fields["webdriver"] == "false"
    assert "Headless" not in first.headers["User-Agent"]

    def everyone():
        page = everyone_over_cdp(shop)
        assert [page.headers[name] for name in DETAILED_HINTS] == [first.headers[n] for n in DETAILED_HINTS]
        assert page.fields["webdriver"] == "true"

    def succeeds(*command):
        code, output = finish(*command, cwd=EXAMPLES)
        assert code == 0, output

    def puppeteer():
        need_node_package("puppeteer-core")
        succeeds(
            *PROFILELEASE, "run", "shop-1", "--", "node", "--input-type=module", "-e", PUPPETEER, account
        )

    def through_a_server():
        with Server() as server:
            owner = server.client()
            url = server.client("reviewer").post("/api/v1/profiles/shop-1/login-link").json()["url"]
            headers = {"Cookie": owner.post(url).headers["Set-Cookie"].partition(";")[0]}
            with connect(
                f"ws{url[4:]}/live", additional_headers=headers, origin=server.url, max_queue=None
            ) as live:
                while '"tabs"' not in str(live.recv(90)):
                    pass
                live.send(json.dumps({"do": "go", "address": f"{shop.url}/everyone"}))
                assert hear_everyone(shop).fields["webdriver"] == "false"
            with monkeypatch.context() as patch:
                patch.setenv("PROFILELEASE_ACCESS_TOKEN", server.worker_token("shop-1"))
                patch.setenv("PROFILELEASE_SERVER", server.url)
                with profilelease.acquire("shop-1", wait=90) as lease, cdp(lease) as browser:
                    browser.visit(account)

    def after_a_restore():
        cli("restore", "shop-1", report("snapshots", "shop-1")[0]["id"])
        visit(account)

    def on_another_host_with_the_shell():
        monkeypatch.setenv("PROFILELEASE_HOME", str(tmp_path / "other"))
        monkeypatch.setenv("PROFILELEASE_BROWSER", need(SHELL))
        everyone()

    ways = {
        "Playwright": lambda: succeeds(
            sys.executable, "playwright_worker.py", "shop-1", "1", "--shop", shop.url
        ),
        "cdp_url": everyone,
        "Selenium": lambda: with_selenium(shop),
        "Puppeteer": puppeteer,
        "a login link and a remote lease": through_a_server,
        "check": lambda: cli("check", "shop-1"),
        "learn": lambda: cli("rules", "learn", "shop-1", account, "--seconds", 1),
        "a restore": after_a_restore,
        "another host": on_another_host_with_the_shell,
    }
    for way, use in ways.items():
        shop.requests.clear()
        use()
        assert {request.account for request in shop.requests} == {"ann"}, way
        for header in ("User-Agent", "Accept-Language"):
            assert sent(shop, header) == {first.headers[header]}, way
        for header in HINTS:  # workers send none
            assert sent(shop, header) - {None} == {first.headers[header]}, way
        assert shop.logged_in("ann"), way


def test_a_window_has_what_the_first_task_had(shop, monkeypatch):
    stores.add("shop-1", browser=need(SHELL))
    log_in(shop.url)
    first = everyone_over_cdp(shop)
    stores.configure("shop-1", browser=need("chromium"))
    page = in_a_window(shop, monkeypatch, "/everyone")
    for header in ("User-Agent", "Accept-Language", *HINTS, *DETAILED_HINTS):
        assert page.headers[header] == first.headers[header], header
    assert shop.requests[0].headers["Sec-CH-UA"] == first.headers["Sec-CH-UA"]
    assert shop.logged_in("ann")


def test_its_own_version_follows_an_upgrade(shop, tmp_path):
    """The stand-in for the new browser is the old one with another answer to --version."""
    stores.add("shop-1", browser=need("chromium"))
    visit(shop.url)
    [before] = sent(shop, "User-Agent")
    major = int(before.partition("Chrome/")[2].partition(".")[0])
    (upgraded := tmp_path / "headless-shell").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo Chromium {major + 1}.0.1.2\nexec {need(SHELL)} "$@"\n'
    )
    upgraded.chmod(0o700)
    stores.configure("shop-1", browser=str(upgraded))
    page = everyone_over_cdp(shop)
    assert page.headers["User-Agent"] == before.replace(f"/{major}.", f"/{major + 1}.")
    assert f'"Chromium";v="{major + 1}.0.1.2"' in page.headers["Sec-CH-UA-Full-Version-List"]


@pytest.mark.parametrize("browser", [SHELL, "chromium"])
def test_only_the_first_workers_own_settings_become_the_profiles(shop, browser):
    stores.add("shop-1", browser=need(browser))
    with_playwright(shop, user_agent="who/first", locale="de-CH")
    shop.requests.clear()
    with_playwright(shop, user_agent="who/second", locale="fr")
    assert (sent(shop, "User-Agent"), sent(shop, "Accept-Language")) == ({"who/second"}, {"fr"})
    page = everyone_over_cdp(shop)
    assert [page.headers[name] for name in ("User-Agent", "Accept-Language")] == ["who/first", "de-CH"]


def test_a_launchers_flags_are_a_workers_own_settings(shop):
    stores.add("shop-1", browser=need("chromium"))
    for who, language in (("first", "it"), ("second", "fr")):
        shop.requests.clear()
        with_selenium(shop, f"--user-agent=who/{who}", f"--accept-lang={language}")
        assert (sent(shop, "User-Agent"), sent(shop, "Accept-Language")) == ({f"who/{who}"}, {language})
    everyone_over_cdp(shop)
    assert (sent(shop, "User-Agent"), sent(shop, "Accept-Language")) == ({"who/first"}, {"it"})


def test_a_profile_of_an_earlier_release_adopts_from_a_task_alone(shop, quick_browser):
    stores.add("shop-1", check_url=f"{shop.url}/account", logged_in="#account")
    as_an_earlier_release_left_it()
    cli("rules", "learn", "shop-1", shop.url, "--seconds", 1)
    assert "HeadlessChrome" in shop.requests[0].headers["User-Agent"]
    with_playwright(shop, "/login?account=ann", user_agent="who/task")
    assert report("check", "shop-1")[0]["status"] == "ok"
    assert shop.requests[-1].who == "task"


def test_a_logged_out_profile_of_an_earlier_release_adopts_from_a_visit(shop, monkeypatch):
    stores.add("shop-1", browser=need("chromium"), check_url=f"{shop.url}/account", logged_in="#account")
    cli("run", "shop-1", "--", *PROFILELEASE, "logged-out", "a login form", code=77)
    as_an_earlier_release_left_it()
    in_a_window(shop, monkeypatch, "/person")
    assert (shop.requests[-1].user, stores.profile("shop-1").login.status) == ("ann", "ok")


@pytest.mark.parametrize("headless", [False, True])
def test_an_added_directory_keeps_the_user_agent_of_its_last_browser(shop, tmp_path, headless):
    with xvfb() as display, sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            tmp_path / "own",
            executable_path=need("chromium"),
            headless=headless,
            env=os.environ | {"DISPLAY": display},
            proxy={"server": "127.0.0.1:1", "bypass": "127.0.0.1"},
        )
        own = context.pages[0].evaluate("navigator.userAgent")
        context.close()
    stores.add("shop-1", directory=str(tmp_path / "own"), browser=need("chromium"))
    visit(shop.url)
    assert sent(shop, "User-Agent") == {own}


@BASIC
def test_a_given_user_agent_is_kept_word_for_word_until_it_is_cleared(shop, quick_browser):
    cli("add", "shop-1", "--user-agent", WINDOWS)
    visit(shop.url)
    page = everyone_over_cdp(shop)
    assert sent(shop, "User-Agent") == {WINDOWS} == {report("show", "shop-1")["user_agent"]}
    brands = '"Microsoft Edge";v="131", "Chromium";v="131", "Not_A Brand";v="24"'
    assert [page.headers[name] for name in HINTS] == [brands, '"Windows"', "?0"]

    cli("set", "shop-1", "--user-agent", "Mozilla/5.0 Gecko/20100101 Firefox/140.0")
    page = everyone_over_cdp(shop)
    assert page.headers["User-Agent"].endswith("Firefox/140.0")
    assert page.headers["Sec-CH-UA"] is None

    cli("set", "shop-1", "--user-agent", "")
    assert "HeadlessChrome" in everyone_over_cdp(shop).headers["User-Agent"]
