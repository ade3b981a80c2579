"""A login link works once, for a short while, and opens nothing else."""

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from profilelease.core.access import Role
from profilelease.core.profiles import registry
from profilelease.server.app import ROUTERS
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from tests.support.product import stores
from tests.support.serving.console import Console


def maker(fleet):
    return access_tokens.by_secret(fleet, access_tokens.create(fleet, "ann", Role.REVIEWER))


def test_a_link_works_once_and_opens_nothing_else(database):
    stores.add("shop-1")
    with Console() as console:
        reviewer, owner, stranger = console.client("reviewer"), console.client(), console.client()
        replaced, url = (reviewer.post("/api/v1/profiles/shop-1/login-link").json()["url"] for _ in range(2))
        assert owner.post(replaced, follow_redirects=True).status_code == 410
        previews = [stranger.get(url) for _ in range(2)]
        assert all(each.status_code == 200 and "shop-1" not in each.text for each in previews)
        assert len({each.cookies["profilelease-link"] for each in previews}) == 1  # a reload must keep it
        assert owner.post(url, headers={"Origin": "https://elsewhere.example"}).status_code == 403
        assert "shop-1" in owner.post(url, follow_redirects=True).text
        assert owner.get(f"{url}/live.js").status_code == 200
        for late in (
            stranger.get(url),
            stranger.post(url, follow_redirects=True),
            stranger.get(f"{url}/live.js"),
            reviewer.get(url),
        ):
            assert late.status_code == 410

        (cookie,), code = owner.cookies.values(), url.rpartition("/")[2]
        console_cookie, _ = sorted(console.signed_in("viewer").cookies)  # the second only marks the person
        routes = [
            route
            for router in ROUTERS
            for route in router.routes
            if route.path not in ("/healthz", "/readyz", "/login")
        ]
        for secret in (cookie, code):
            cookies = {
                "Cookie": f"profilelease-link={secret}; {console_cookie}={secret}",
                "Origin": console.url,
            }
            assert stranger.get("/login", params={"code": secret}).status_code == 401
            for headers in (cookies, {"Authorization": f"Bearer {secret}"}):
                for route in routes:
                    path = route.path.format(
                        question="1",
                        name="shop-1",
                        incident="a",
                        approval="a",
                        task="a",
                        number="1",
                        script="live.js",
                    )
                    for method in getattr(route, "methods", ()):
                        assert stranger.request(method, path, headers=headers).status_code == 401, path
        for address, secret in ((f"{console.url}/profiles/shop-1", cookie), (url, code), (replaced, cookie)):
            headers = {"Cookie": f"profilelease-link={secret}"}
            with (
                pytest.raises(InvalidStatus, match="403"),
                connect(f"ws{address[4:]}/live", additional_headers=headers, origin=console.url),
            ):
                pass
    assert stores.profile("shop-1").token == 0


@pytest.mark.parametrize("ending", ["time", "token", "profile"])
def test_a_link_ends_with_its_time_its_makers_token_and_its_profile(ending):
    now = [1.0]
    with Fleet(clock=lambda: now[0]) as fleet:
        ann = maker(fleet)
        for name in ("a", "b"):
            stores.add(name)
        (unused, _), (used, _) = (access_tokens.create_login_link(fleet, name, ann) for name in ("a", "b"))
        assert access_tokens.use_login_link(fleet, used, cookie := "a cookie")
        assert access_tokens.unused_login_link(fleet, unused)
        assert access_tokens.held_login_link(fleet, used, cookie).profile == "b"
        if ending == "time":
            now[0] += access_tokens.USED_LOGIN_LINK_LIFE_S
            assert access_tokens.held_login_link(fleet, used, cookie) is None
            now[0] += access_tokens.UNUSED_LOGIN_LINK_LIFE_S - access_tokens.USED_LOGIN_LINK_LIFE_S
        elif ending == "token":
            access_tokens.revoke(fleet, "ann")
            maker(fleet)
        else:
            for name in ("a", "b"):
                fleet.store.update(name, registry.remove)
                stores.add(name)
        assert not access_tokens.use_login_link(fleet, unused, cookie)
        assert access_tokens.held_login_link(fleet, used, cookie) is None
