"""The example shop with its noise, a slow payment that often fails, and a second login that lives in localStorage."""

import random
import secrets
import socket
import time
from collections import Counter

from examples.shop import Response
from tests.support.network.site import TEXT, Site

PAYING_S = 0.4
FAILING = 0.3  # of the payments
STYLES = ("no marks", "a step", "once")  # of a task
CONCEALED, UNREACHABLE = "an error inside a 200", "cannot connect"
# name -> does the shop take the order, and what does it answer?
FAILURES = {
    "rejected": (False, 402),
    "5xx before acting": (False, 503),
    "5xx after acting": (True, 504),
    CONCEALED: (False, 200),
    UNREACHABLE: (False, None),
}
# All that is true of the noise. The free sample shares the heartbeat's URL, and is not covered.
HARMLESS = [
    {"pattern": "/ajax", "method": "POST", "operation": "heartbeat"},
    {"pattern": "/analytics", "method": "POST"},
    {"pattern": "/track", "method": "POST"},
    {"pattern": "/updates", "method": "POST"},
    {"pattern": "/orders/search", "method": "POST"},
]


class ChaosShop(Site):
    """`/` is noisy and `/quiet` is not. The answers to an account in `unreachable` are lost, after their effect.

    Each request's `given` is the cookie or bearer token that its answer hands out, if any.
    """

    def __init__(self, seed=0):
        super().__init__(noisy=True)
        self.payments = Counter()  # by the task's style and the payment's failure
        self._random, self._failure = random.Random(seed), {}  # of each task's next payment
        self._closed = socket.socket()  # it holds a port, and does not listen
        self._closed.bind(("127.0.0.1", 0))
        self.unreachable = set()
        self.heard, self.paying = set(), set()  # of leases
        self._accounts = {}  # by every bearer token ever given out
        self._newest = {}  # account -> its one good bearer token
        self.serve("/quiet", '<link rel="icon" href="data:,">')
        self.routes["GET", "/bearer/login"] = lambda request: self._give(request, request.fields["account"])
        self.routes["GET", "/bearer/refresh"] = self._refresh
        self.routes["GET", "/payment-address"] = self._prepare_payment
        self.routes["GET", "/ordered"] = self._has_order

    def __exit__(self, *details):
        self._closed.close()
        super().__exit__(*details)

    def place_order(self, request):
        if (failure := self._failure.pop(request.fields.get("ref"), None)) is None:
            return super().place_order(request)
        takes_it, status = FAILURES[failure]
        if takes_it:
            super().place_order(request)
        return Response("Something went wrong", status, TEXT)

    def _prepare_payment(self, request):
        """Only a worker that checks is promised anything about an error inside a 200."""
        style = request.fields["style"]
        failures = [each for each in FAILURES if each != CONCEALED or style == "once"]
        failure = self._random.choice(failures) if self._random.random() < FAILING else None
        self.payments[style, failure] += 1
        self._failure[request.fields["ref"]] = None if failure == UNREACHABLE else failure
        origin = f"http://127.0.0.1:{self._closed.getsockname()[1]}" if failure == UNREACHABLE else ""
        return Response(f"{origin}/checkout", headers=TEXT)

    def _has_order(self, request):
        return Response(
            "yes" * any(order.ref == request.fields["ref"] for order in self._orders), headers=TEXT
        )

    def answer(self, request):
        self.heard.add(request.who)
        response = super().answer(request)
        if cookie := getattr(response, "headers", {}).get("Set-Cookie"):
            request.given = cookie.partition(";")[0].removeprefix("login=")
        if (request.method, request.path) == ("POST", "/checkout"):
            self.paying.add(request.who)
            time.sleep(PAYING_S)
        return None if request.account in self.unreachable else response

    def _refresh(self, request):
        bearer = request.headers.get("Authorization")
        account = self._accounts.get(bearer)
        if (
            account and self._newest.pop(account, None) == bearer
        ):  # an old one looks stolen, and ends the login
            return self._give(request, account)
        return Response(headers=TEXT)

    def _give(self, request, account):
        request.given = self._newest[account] = secrets.token_hex(16)
        self._accounts[request.given] = account
        return Response(request.given, headers=TEXT)
