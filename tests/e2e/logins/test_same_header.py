"""The site gets the same `Cookie` header from the next lease, byte for byte, whatever cookies it has set."""

import random

import pytest

from tests.e2e.logins.leases import ENDS, hand_over, lease, warnings
from tests.support.needs import need
from tests.support.network.cookie_sites import CREDENTIALLESS, PLACES
from tests.support.tiers import LONG

NAMES = [b"id", b"id", b"ID", b"x", b"", b"a b", b"__Host-id", b"__Secure-id", "é".encode()]
PIECES = [b"a", b"7", b"=", b'"', b" ", b",", b"%e9", b"\\", "é".encode(), "😀".encode(), b"v" * 300]
NOT_UTF8 = [b"\xe9", b"\xff", b"\x80", b"\xf0\x9f", b"\xed\xa0\x80", b"\xc0\xaf"]
ATTRIBUTES = [
    [b"", b"", b"Domain=shop.test", b"Domain=www.shop.test"],
    [b"Path=/", b"Path=/", b"Path=/", b"", b"Path=/a", b"Path=/a/b", b"Path=/a b", "Path=/é".encode()],
    [b"", b"", b"Max-Age=86400", b"Max-Age=99999999", b"Expires=Fri, 01 Jan 2100 00:00:00 GMT", b"Max-Age=0"],
    [b"", b"Secure", b"SameSite=Strict", b"Secure; SameSite=None", b"Secure; SameSite=None; Partitioned"],
    [b"", b"HttpOnly", b"Priority=High"],
]


def some_cookie(chance, odd_share):
    name, value = chance.choice(NAMES), b"".join(chance.choices(PIECES, k=chance.randrange(4)))
    if chance.random() < odd_share:
        odd = chance.choice(NOT_UTF8)
        name, value = chance.choice([(name + odd, value), (name, odd + value), (name, value + odd)])
    return b"; ".join(filter(None, [name + b"=" + value, *map(chance.choice, ATTRIBUTES)]))


def attributes(worker):
    """What no header shows at once: expiry, priority, source and so on."""
    listed = worker.do("context.new_cdp_session(page).send('Network.getAllCookies')['cookies']")
    sent = (c for c in listed if "partitionKeyOpaque" not in c and c["path"] not in ("/a b", "/é"))
    return sorted(str(sorted((c | {"expires": round(c["expires"])}).items())) for c in sent)


# Odd bytes make the jar take a site's cookies from the database, so CDP alone needs runs without them.
@pytest.mark.parametrize(
    ("browser", "odd_share"), [("chromium", 0.15), ("chromium", 0), ("chromium-headless-shell", 0)]
)
@pytest.mark.parametrize(
    ("rounds", "seed"),
    [
        pytest.param(3, 1, marks=pytest.mark.timeout(480)),
        pytest.param(50, 7, marks=[LONG, pytest.mark.timeout(6000)]),
    ],
)
def test_the_next_lease_sends_the_same_bytes(crew, sites, monkeypatch, browser, odd_share, rounds, seed):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need(browser))
    chance, worker = random.Random(seed), lease(crew, sites)
    for number in range(rounds):
        for place in chance.sample([*PLACES, CREDENTIALLESS], 8 if number == 0 else 4):
            sites.set(worker, *(some_cookie(chance, odd_share) for _ in range(15)), place=place)
        headers, before = sites.headers(worker), attributes(worker)
        assert headers["top", "/a/b"].count(b"; ") > 1, "too few cookies to show anything"
        end = ENDS[number % 2] if number < 2 else chance.choice(ENDS)
        worker = hand_over(crew, sites, worker, end)
        for where, header in sites.headers(worker).items():
            assert header.split(b"; ") == headers[where].split(b"; "), (seed, number, end, where)
        assert attributes(worker) == before
    assert warnings("cookies_refused") == warnings("cookies_not_carried") == []
