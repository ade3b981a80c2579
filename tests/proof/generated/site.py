"""The site of a case, and the network before it. It does no I/O, so both runners share it."""

import json
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

SHOP = "http://shop.localhost"  # browsers allow a service worker there without TLS
ORDER_PAGE, ORDERS_PAGE, LOGIN_PAGE = f"{SHOP}/checkout", f"{SHOP}/history", f"{SHOP}/login"
LATE_S = 0.5  # how long the site may go on with an order
DECLINED = '{"error": "declined"}'

_ORDER_HOSTS = {
    "page": SHOP,
    "subdomain": "http://api.shop.localhost",
    "other_site": "http://backend.localhost",
}
_ORDER_PATHS = {"sensitive": "/api/orders", "ordinary": "/api/bookings"}
_TOKENS = {"own_token": "http://vault.shop.localhost/tokens", "others_token": "http://cards.localhost/tokens"}
_NOISES = {
    "own": "http://stats.shop.localhost/seen",
    "third_party": "http://tags.localhost/seen",
    "ad_tag": f"http://ads.localhost/seen?page={quote(ORDER_PAGE, safe='')}",
}
_SCRIPTS = {f"/{path.name}": path.read_text() for path in Path(__file__).parent.glob("*.js")}


class Answer(NamedTuple):
    status: int
    body: str = ""
    location: str | None = None
    kind: str = "text/html"
    delay_s: float = 0.0
    plan: dict | None = None  # of a page: what its script is to do


HANG, CLOSE = Answer(-1), Answer(-2)
_FAILURES = {
    "hang_before": HANG,
    "hang_after": HANG,
    "close_before": CLOSE,
    "close_after": CLOSE,
    "rejected": Answer(402, DECLINED),
    "error_before": Answer(503, "Try again later"),
    "error_after": Answer(504, "The gateway gave up"),
    "error_then_acts": Answer(504, "The gateway gave up"),
    "error_in_200": Answer(200, DECLINED),
    "login_ended": Answer(303, location=LOGIN_PAGE),
}
_ACTS_AFTER_S = {"hang_after": 0, "close_after": 0, "error_after": 0, "error_then_acts": LATE_S}
_NOISE_ANSWERS = {"hang": HANG, "rejected": Answer(404), "error": Answer(500)}


class Progress(NamedTuple):
    """What a worker could tell from its page."""

    tries: int
    failed: bool  # the latest of them


class Site:
    def __init__(self, case, on_order):
        self.orders = []  # when each takes effect
        self.heard_noise, self.noise_fault = False, case.noise_fault
        self.progress = Progress(0, False)
        self.log = []
        self.scripts = dict(_SCRIPTS)
        self.order_url = _ORDER_HOSTS[case.host] + _ORDER_PATHS[case.path]
        self.order_host = urlsplit(self.order_url).hostname
        self._case, self._on_order = case, on_order
        self._noise_host = urlsplit(_NOISES.get(case.noise, "")).hostname
        self._failures_left = 0 if case.fault in ("none", "slow") else {"once": 1, "twice": 2}[case.fails]
        self._down = False
        self._keys = set()
        self._loads = 0
        self._began_s = time.monotonic()
        self._turn = threading.RLock()

    def note(self, text):
        self.log.append((time.monotonic() - self._began_s, text))

    def goes_down(self):
        """An order is about to be sent. If so, the connections to its host must be closed."""
        self._down = self._case.fault == "unreachable" and self._failures_left > 0
        return self._down

    def connects(self, host):
        with self._turn:
            if not host.endswith(".localhost"):  # the browser's vendor
                return False
            if host == self._noise_host:
                return self.noise_fault != "unreachable"
            if not (self._down and host == self.order_host):
                return True
            self._tried("unreachable")
            self._down = self._failures_left > 0
            return False

    def answer(self, method, url, key=None):
        """`key` is the request's Idempotency-Key."""
        with self._turn:
            parts = urlsplit(url)
            if method == "OPTIONS":
                return Answer(204)
            if method == "GET":
                return self._read(parts.path)
            if parts.hostname == self._noise_host:
                self.heard_noise = True
                return _NOISE_ANSWERS.get(self.noise_fault, Answer(204))
            if url in _TOKENS.values():
                return Answer(200, "{}")
            if url == self.order_url and self._case.redirect == "before":
                return Answer(307, location=f"{url}/v2")
            return self._order(key)

    def _order(self, key):
        case = self._case
        fault = case.fault if self._failures_left else None
        self._tried(fault)
        after_s = _ACTS_AFTER_S.get(fault) if fault else LATE_S * (case.fault == "slow")
        if after_s is not None and (key is None or key not in self._keys):
            self._keys.add(key)
            self.orders.append(time.monotonic() + after_s)
            self.note(f"site: order {len(self.orders)} is taken")
        self._on_order()
        if fault:
            return _FAILURES[fault]
        if case.redirect == "after":
            return Answer(303, location=f"{SHOP}/receipt", delay_s=after_s)
        return Answer(200, "Thank you", delay_s=after_s)

    def _tried(self, fault):
        self._failures_left -= bool(fault)
        self.progress = Progress(self.progress.tries + 1, bool(fault))
        self.note(f"site: a try meets {fault or 'no fault'}")

    def _read(self, path):
        self.note(f"site: GET {path}")
        if path in self.scripts:
            return Answer(200, self.scripts[path], kind="text/javascript")
        if SHOP + path not in (ORDER_PAGE, ORDERS_PAGE):
            return Answer(200, DECLINED if SHOP + path == LOGIN_PAGE else "Thank you")
        plan = self._plan()
        return Answer(
            200, f"<body><script>const plan = {json.dumps(plan)}\n{_SCRIPTS['/page.js']}</script>", plan=plan
        )

    def _plan(self):
        case = self._case
        self._loads += 1
        headers = {
            "idempotency_key": {"Idempotency-Key": f"key-{self._loads}"},
            "authorization": {"Authorization": "Bearer ann"},
        }
        return {
            "orders": sum(at_s <= time.monotonic() for at_s in self.orders),
            "send": case.send,
            "url": self.order_url,
            "headers": headers.get(case.header, {}),
            "body": "item=7" + f"&token=t{self._loads}" * (case.body == "new_token"),
            "counts_calls": case.body == "new_id",
            "first": _TOKENS.get(case.first),
            "retries": case.retry == "page",
            "delay_ms": {"timer": 700, "autosave": 1000}.get(case.send, 0),
            "retry_ms": 100,
            "noise": _NOISES.get(case.noise),
            "noise_at": case.noise_at,
            "noise_by": case.noise_by,
            "interval_ms": 400,
        }
