"""Who gets in, from where, and what never comes out."""

import json
import re
import subprocess
import sys
from urllib.parse import quote

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.server.app import ROUTERS
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from tests.support.network.loopback import free_port
from tests.support.product import histories, stores
from tests.support.product.commands import cli, report
from tests.support.serving.console import Console
from tests.support.serving.live_view import last_word

ROLES = ("viewer", "reviewer", "admin")
# Whatever is not here or in OPEN must be a GET, and is a viewer's.
NEEDED = {
    ("POST", "/logout"): "viewer",
    ("POST", "/incidents/{incident}/verdict"): "reviewer",
    ("POST", "/incidents/{incident}/harmless"): "reviewer",
    ("POST", "/profiles/{name}/check"): "reviewer",
    ("POST", "/profiles/{name}/login-link"): "reviewer",
    ("POST", "/api/v1/profiles/{name}/login-link"): "reviewer",
    ("POST", "/verdicts"): "reviewer",
    ("POST", "/tasks/{task}/reopen"): "reviewer",
    ("POST", "/api/v1/tasks/{task}/reopen"): "reviewer",
    ("POST", "/approvals/{approval}/answer"): "reviewer",
    ("POST", "/api/v1/approvals/{approval}/approve"): "reviewer",
    ("POST", "/api/v1/approvals/{approval}/deny"): "reviewer",
    ("GET", "/api/v1/approvals/{approval}/fields"): "reviewer",
    ("GET", "/api/v1/approvals/{approval}/screenshot"): "reviewer",
    ("POST", "/questions/{question}/answer"): "reviewer",
    ("POST", "/questions/{question}/approvals/{approval}"): "reviewer",
    ("POST", "/questions/{question}/link"): "reviewer",
    ("POST", "/api/v1/questions/{question}/answer"): "reviewer",
    ("POST", "/api/v1/questions/{question}/link"): "reviewer",
    ("POST", "/profiles/{name}/enabled"): "admin",
    ("POST", "/profiles/{name}/restore"): "admin",
    ("POST", "/rules"): "admin",
    ("POST", "/rules/remove"): "admin",
    ("POST", "/rules/offers"): "admin",
    ("POST", "/rules/learn"): "admin",
    ("POST", "/api/v1/profiles/{name}/learn"): "admin",
    ("POST", "/api/v1/incidents/{incident}/verdict"): "reviewer",
    ("POST", "/api/v1/incidents/{incident}/harmless"): "reviewer",
    ("POST", "/api/v1/profiles/{name}/restore"): "admin",
    ("POST", "/api/v1/profiles/{name}/disable"): "admin",
    ("POST", "/api/v1/profiles/{name}/enable"): "admin",
    ("POST", "/api/v1/rules"): "admin",
    ("DELETE", "/api/v1/rules"): "admin",
}
OPEN = {"/healthz": 200, "/readyz": 200, "/login": 401}
ROUTES = [
    ("GET", "/openapi.json"),
    *(
        (m, route.path)
        for router in ROUTERS
        for route in router.routes
        for m in getattr(route, "methods", ())
    ),
]
PROXY_PASSWORD, COOKIE = "proxy-secret-123", "cookie-secret-456"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One server for the module: a profile in review, with a proxy's password, a jar and a screenshot."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROFILELEASE_HOME", str(tmp_path_factory.mktemp("served")))
        fleet = Fleet()
        stores.add("shop", proxy=f"http://ann:{PROXY_PASSWORD}@127.0.0.1:9")
        incident = histories.in_review(fleet, "shop", "order-1")
        token = histories.grant(fleet, "shop", kind=LeaseKind.WINDOW)
        histories.apply(fleet, "shop", token, leases.save_jar, fleet.key.seal(COOKIE.encode()))
        histories.apply(fleet, "shop", token, leases.save_screenshot, incident.token, fleet.key.seal(b"JPEG"))
        histories.apply(fleet, "shop", token, leases.release)
        stores.add("agent")
        approval = histories.ask(fleet, "agent", histories.grant(fleet, "agent"), screenshot=b"JPEG")
        question = histories.question(fleet, "agent", 1)
        console = Console().__enter__()
    console.question = question
    console.fleet, console.incident, console.approval = fleet, incident.id, approval
    yield console
    console.__exit__()
    fleet.close()


def filled(served, path):
    path = path.replace("/rules/test", "/rules/test?url=https://shop.example/")
    return path.format(
        name="shop",
        task="order-1",
        number=1,
        incident=served.incident,
        approval=served.approval,
        question=served.question,
        script="console.js",
    )


def live(served, name="nobody", **options):
    return connect(f"{served.url.replace('http', 'ws')}/profiles/{name}/live", open_timeout=100, **options)


def test_nothing_but_the_health_check_answers_without_a_token(served):
    stranger = served.client()
    for headers in ({}, {"Authorization": "Bearer plt_wrong"}, {"Authorization": "Bearer"}):
        for method, path in [*ROUTES, ("GET", "/docs"), ("GET", "/no/such/page")]:
            response = stranger.request(method, filled(served, path), headers=headers, follow_redirects=True)
            assert response.status_code == OPEN.get(path, 401), (method, path)
    with pytest.raises(InvalidStatus, match="403"), live(served):
        pass


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("carrier", ["client", "signed_in"])
def test_every_route_with_each_role(served, role, carrier):
    client = getattr(served, carrier)(role)
    for method, path in sorted(ROUTES, key=lambda route: route[1] == "/logout"):
        if path in OPEN:
            continue
        status = client.request(method, filled(served, path)).status_code
        needed = NEEDED.get((method, path), "viewer") if method == "GET" else NEEDED[method, path]
        if ROLES.index(role) < ROLES.index(needed):
            assert status == 403, (method, path)
        elif method == "GET":
            assert status == 200, path
        else:
            assert status in (200, 303, 400), (method, path)  # 400: it wanted a body


def test_the_live_browser_needs_a_reviewer_on_our_own_page(served):
    def cookie(role):
        return {"Cookie": "; ".join(map("=".join, served.signed_in(role).cookies.items()))}

    for role, origin in (("viewer", served.url), ("admin", "http://127.0.0.1:1"), ("admin", None)):
        with (
            pytest.raises(InvalidStatus, match="403"),
            live(served, additional_headers=cookie(role), origin=origin),
        ):
            pass
    for role in ("reviewer", "admin"):
        with live(served, additional_headers=cookie(role), origin=served.url) as socket:
            assert "There is no profile 'nobody'" in last_word(socket)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},  # another port gets the cookie, as it is the same site
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"},
        {},
    ],
)
def test_another_site_cannot_give_a_verdict(served, headers):
    client = served.signed_in("admin")
    del client.headers["Origin"]
    path = f"/incidents/{served.incident}/verdict"
    assert client.post(path, data={"verdict": "done"}, headers=headers).status_code == 403
    assert client.post(f"/api/v1{path}", json={"verdict": "done"}, headers=headers).status_code == 403
    assert served.fleet.store.read("shop").profile.state == "manual_review"


def test_another_site_may_link_to_a_page_but_not_embed_it(served):
    client = served.client("viewer")
    linked = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert linked.status_code == 200
    assert "frame-ancestors 'none'" in linked.headers["Content-Security-Policy"]
    embedded = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}
    assert client.get(f"/api/v1/incidents/{served.incident}/screenshot", headers=embedded).status_code == 403


def test_a_foreign_host_is_refused(served):
    client = served.client("admin")
    for host in ("elsewhere.example", "127.0.0.1.elsewhere.example", "[", ""):
        assert client.get("/api/v1/fleet", headers={"Host": host}).status_code == 400
    assert client.get("/api/v1/fleet", headers={"Host": "localhost:1234"}).status_code == 200


def test_an_oversized_body_is_refused_whether_or_not_it_says_so(served):
    client = served.client("admin")
    for path in ("/login", "/api/v1/rules"):
        for content in (b"x" * 70_000, iter([b"x" * 7_000] * 10)):
            assert client.post(path, content=content).status_code == 413


def test_no_route_returns_a_secret(served):
    client = served.client("admin")
    key = (served.fleet.home / "key").read_text().split()[-1]
    sealed_proxy = json.loads(
        served.fleet.store.database.query("SELECT body FROM profiles WHERE name = 'shop'")[0][0]
    )
    secrets = (PROXY_PASSWORD, COOKIE, key, served.token("admin"), sealed_proxy["options"]["sealed_proxy"])
    for path in (path for method, path in ROUTES if method == "GET"):
        text = client.get(filled(served, path)).text
        assert not [secret for secret in secrets if secret in text], path


@pytest.mark.parametrize("name", ["<img src=x>\"'", "a/events", "..", "50%2F? #é", "..;"])
def test_any_text_stays_text_and_any_name_has_its_page(served, name):
    fleet, client, markup = served.fleet, served.signed_in("admin"), "\"'><img src=x>"
    registration.add(
        fleet, name, registration.checked_options(fleet, name, account=name + markup, tags=[markup])
    )
    incident = histories.in_review(fleet, name, name + markup, step=markup, url=f"javascript://{markup}")
    page = client.get(f"/incidents/{incident.id}").text
    link = re.search(r'href="(/profiles/[^"#]+)"', page)[1]
    assert client.get(f"/api/v1{link}").json()["name"] == name
    pages = [
        client.get(path) for path in ("/", "/incidents", link, f"/?q={quote(markup)}&tag={quote(markup)}")
    ]
    pages.append(
        client.post(
            "/verdicts",
            data={"incident": incident.id, "verdict": "done", "note": markup},
            follow_redirects=True,
        )
    )
    pages.append(client.get(f"/incidents/{incident.id}"))
    assert {response.status_code for response in pages} == {200}
    pages += [client.get(f"/profiles/{quote(markup)}"), served.client().get(f"/?{markup}")]
    for text in (page, *(response.text for response in pages)):
        assert "<img src=x" not in text
        assert '="javascript:' not in text
    assert "&lt;img src=x&gt;" in page


def test_signing_in_leads_only_to_our_own_pages(served):
    for wanted, reached in (
        ("/rules?a=1", "/rules?a=1"),
        ("//a.example", "/"),
        ("/\\a.example", "/"),
        ("/\t/a", "/"),
    ):
        response = served.client().post("/login", data={"token": served.token("viewer"), "wanted": wanted})
        assert response.headers["Location"] == reached
    assert "HttpOnly" in response.headers["Set-Cookie"]


def test_a_cookie_dies_with_its_token_and_on_signing_out(served):
    leaver, revoked = served.signed_in("viewer"), served.signed_in("viewer", "temp")
    kept = dict(leaver.cookies)
    leaver.post("/logout")
    leaver.cookies = kept
    access_tokens.revoke(served.fleet, "temp")
    access_tokens.create(served.fleet, "temp", access_tokens.Role.ADMIN)  # the name's return revives nothing
    for client in (leaver, revoked, served.client("viewer", "temp")):
        assert client.get("/").status_code == 401


def test_links_and_cookies_expire():
    now = [0.0]
    with Fleet(clock=lambda: now[0]) as fleet:
        cookie, late = (
            access_tokens.cookie_for_link(fleet, access_tokens.first_link(fleet)),
            access_tokens.first_link(fleet),
        )
        assert access_tokens.by_cookie(fleet, late) is None
        now[0] = access_tokens.LINK_LIFE_S
        assert access_tokens.cookie_for_link(fleet, late) is None
        assert access_tokens.by_cookie(fleet, cookie).name == "owner"
        now[0] = access_tokens.COOKIE_LIFE_S
        assert access_tokens.by_cookie(fleet, cookie) is None


def test_the_first_start_prints_a_link_that_works_once():
    with Console() as console:
        link, client = console.process.stdout.readline().split()[-1], console.client()
        assert client.get(link).status_code == 303
        assert "Add rule" in client.get("/rules").text
        assert console.client().get(link).status_code == 401
        assert "Cannot listen" in cli("serve", "--port", console.url.rpartition(":")[2], code=1).stderr


def test_behind_a_proxy_it_knows_its_public_name():
    port = free_port()
    with Console("--port", str(port), "--url", "https://Console.example:443/") as console:
        assert console.url == "https://console.example"
        headers = {"Host": "console.example", "Origin": "https://console.example"}
        data = {"token": console.token("viewer")}
        response = console.client().post(f"http://127.0.0.1:{port}/login", data=data, headers=headers)
        assert "Secure" in response.headers["Set-Cookie"]


def test_tokens_are_printed_once_and_stored_hashed(home):
    printed = cli("token", "create", "ann", "--role", "reviewer").stdout
    assert re.fullmatch(r"plt_[\w-]{43}\n", printed)
    assert not [
        path for path in home.iterdir() if path.is_file() and printed.strip().encode() in path.read_bytes()
    ]
    assert "already" in cli("token", "create", "ann", "--role", "admin", code=2).stderr
    assert [(each["name"], each["role"]) for each in report("token", "list")] == [("ann", "reviewer")]
    with Fleet() as fleet:
        assert access_tokens.first_link(fleet)  # the first start has one, whatever tokens exist
        assert access_tokens.first_link(fleet) is None
        assert access_tokens.by_secret(fleet, printed.strip()).name == "ann"
        cli("token", "revoke", "ann")
        assert access_tokens.by_secret(fleet, printed.strip()) is None
    cli("token", "revoke", "ann", code=2)


def test_only_serve_needs_the_extra_and_it_says_so():
    without = "import sys; sys.modules.update(fastapi=None, jinja2=None, starlette=None, uvicorn=None); "
    program = [sys.executable, "-c", without + "from profilelease.cli.main import main; main()"]
    assert subprocess.run([*program, "token", "list"], capture_output=True).returncode == 0
    refusal = subprocess.run([*program, "serve"], capture_output=True, text=True).stderr
    assert f"the `web` extra. Run: {sys.executable} -m pip install 'fastapi>=" in refusal
