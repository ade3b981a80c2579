"""A small shop to try profilelease on. It needs only the standard library.

    python examples/shop.py --port 8000

It is as unforgiving as real sites are. Each visit to /account rotates the login cookie, and coming back with
an old one ends the login. Each POST to /checkout is an order, however often it is repeated. Its pages are as
noisy as real ones, too: see shop_noise.py. With --quiet they send nothing by themselves. With --bind-user-agent,
a login ends for good when its cookie comes with another User-Agent. With --wants-code, the checkout first
asks each account for a one-time code, which this program prints as if it were a text message.
"""

import argparse
import re
import secrets
import socket
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from html import escape
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

if __package__:
    from .shop_noise import SCRIPT, Noise
else:
    from shop_noise import SCRIPT, Noise

PRICES = {"Coffee beans": 14, "Paper filters": 4, "Hand grinder": 49}

MENU = """
<nav><b>Example Roasters</b><a href="/account">Account</a><a href="/cart">Cart</a>
<a href="/checkout">Checkout</a><a href="/orders">Orders</a></nav>
"""
STYLE = """
body { margin: 0; font: 16px/1.5 system-ui, sans-serif; color: #24292f; background: #f5f2ec }
nav { display: flex; gap: 24px; padding: 16px 32px; background: #23403a; color: white }
nav b { margin-right: auto } nav a { color: #d7e8e2; text-decoration: none }
main { max-width: 560px; margin: 48px auto; padding: 16px 32px 32px; background: white; border-radius: 12px;
       box-shadow: 0 2px 12px #0002 }
table { width: 100%; margin-bottom: 24px; border-collapse: collapse }
td { padding: 8px 0; border-bottom: 1px solid #e6e2da } td:last-child { text-align: right }
label { display: block; margin-bottom: 16px }
input, select, button { padding: 8px 14px; font: inherit; border: 1px solid #bbb; border-radius: 6px }
button { color: white; background: #1f7a5c; border-color: #1f7a5c; cursor: pointer }
"""


@dataclass
class Request:
    time: float  # time.monotonic() when its headers arrived
    method: str
    path: str
    account: str | None  # whose cookie it carried, valid or not
    who: str | None  # NAME, if the User-Agent ends in "who/NAME"
    cookie: str | None = field(repr=False)
    headers: dict = field(repr=False)
    fields: dict = field(repr=False)  # from the query and the form
    body: bytes = field(default=b"", repr=False)
    user: str | None = field(default=None, repr=False)  # the account, if the cookie was valid
    socket: object = field(default=None, repr=False, compare=False)  # that it came on


@dataclass
class Response:
    body: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)

    def send(self, connection):
        body = self.body.encode()
        self.send_head(connection, len(body))
        if connection.command != "HEAD":
            connection.wfile.write(body)

    def send_head(self, connection, size_bytes):
        connection.send_response(self.status)
        usual = {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store"}
        for name, value in (usual | self.headers | {"Content-Length": size_bytes}).items():
            connection.send_header(name, value)
        connection.end_headers()


class Page(Response):
    """One with the shop's menu, and its noise."""


@dataclass(frozen=True)
class Order:
    number: int
    account: str | None  # None for a guest
    ref: str | None
    who: str | None
    items: tuple


@dataclass
class Login:
    account: str
    persistent: bool
    user_agent: str | None = None  # with which it was made
    current: str | None = None
    previous: str | None = None  # still good for a moment, as the new cookie may be on its way
    rotated_at: float = 0
    ended: bool = False


class Held:
    """A request that has had its effect and waits for its answer."""

    def __init__(self, method, path):
        self.route = (method, path)
        self.request = None
        self.arrived = threading.Event()
        self.released = threading.Event()
        self.dropped = False

    def release(self):
        self.released.set()

    def drop(self):
        """Close its connection without an answer."""
        self.dropped = True
        self.release()


class Shop:
    """Serves inside a `with` block. `requests` lists all that it saw, oldest first."""

    max_body_bytes = 1 << 20
    max_hold_s = 300
    rotation_grace_s = 1

    def __init__(self, host="127.0.0.1", port=0, noisy=False, bind_user_agent=False, wants_code=False):
        self.requests = []
        self.bind_user_agent = bind_user_agent
        self.wants_code = wants_code
        self.codes = {}  # those that were sent and are not used yet, by account
        self.send_code = lambda account, code: None
        self.routes = {
            ("GET", "/"): lambda request: page("Welcome", "<p>Fresh coffee, and all you need to brew it."),
            ("GET", "/login"): self.log_in,
            ("POST", "/login"): self.log_in,
            ("GET", "/logout"): self.log_out,
            ("GET", "/account"): self.show_account,
            ("GET", "/cart"): self.show_cart,
            ("POST", "/cart"): self.add_to_cart,
            ("GET", "/checkout"): self.show_checkout,
            ("POST", "/checkout"): self.place_order,
            ("GET", "/verify"): self.ask_for_code,
            ("POST", "/verify"): self.check_code,
            ("GET", "/orders"): self.show_orders,
        }
        self.noise = Noise(self.orders) if noisy else None
        if self.noise:
            self.routes |= self.noise.routes
        self._lock = threading.RLock()
        self._logins = {}  # by every cookie ever given out
        self._carts = defaultdict(list)
        self._orders = []
        self._verified = set()
        self._holds = []
        self._server = Server((host, port), self)
        self.host, self.port = self._server.server_address
        self.url = f"http://{host}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.stop()
        if self.noise:
            self.noise.closed.set()

    # What the shop saw

    def orders(self, account=None, ref=None):
        with self._lock:
            return [o for o in self._orders if account in (None, o.account) and ref in (None, o.ref)]

    def logged_in(self, account):
        """Does the shop still honour a login? Whether a browser still has its cookie, only /account tells."""
        with self._lock:
            return any(login.account == account and not login.ended for login in self._logins.values())

    @contextmanager
    def holding(self, method, path):
        """Keep back the answer to the next such request, until it is released or the block ends."""
        held = Held(method, path)
        with self._lock:
            self._holds.append(held)
        try:
            yield held
        finally:
            with self._lock:
                self._holds.remove(held)
            held.release()

    # Pages

    def log_in(self, request):
        if not (account := request.fields.get("account")):
            return page(
                "Log in",
                '<form method="post" action="/login"><label>Account <input name="account" required></label>'
                '<label>Stay logged in <select name="cookie"><option value="persistent">for a month'
                '<option value="session">until the browser closes</select></label>'
                "<button>Log in</button></form>",
            )
        login = Login(account, request.fields.get("cookie") != "session", request.headers.get("User-Agent"))
        self._rotate(login)
        return page("Logged in", greeting(account), set_cookie(login))

    def log_out(self, request):
        if request.user:
            self._logins[request.cookie].ended = True
        return page("Logged out", "<p>See you soon.", {"Set-Cookie": "login=; Path=/; Max-Age=0"})

    def show_account(self, request):
        login = self._logins.get(request.cookie)
        if not request.user:
            if login:  # an old cookie looks stolen
                login.ended = True
            return redirect("/login")
        if request.cookie == login.current:
            self._rotate(login)
        return page("Your account", greeting(login.account), set_cookie(login))

    def show_cart(self, request):
        options = "".join(f"<option>{item}" for item in PRICES)
        return page(
            "Your cart",
            bill(self._carts[request.user])
            + f'<form method="post" action="/cart"><select name="item">{options}</select> '
            "<button>Add to cart</button></form>",
        )

    def add_to_cart(self, request):
        self._carts[request.user].append(request.fields.get("item", "Coffee beans"))
        return redirect("/cart")

    def ask_for_code(self, request, problem=""):
        if request.user not in self.codes:
            self.codes[request.user] = f"{secrets.randbelow(900_000) + 100_000}"
            self.send_code(request.user, self.codes[request.user])
        return page(
            "Is it you?",
            f'<p>{problem}We have sent a code to your phone.<form method="post" action="/verify">'
            '<label>Your code <input name="code" inputmode="numeric" autocomplete="one-time-code" autofocus></label>'
            "<button>Continue</button></form>",
        )

    def check_code(self, request):
        if request.user not in self.codes or request.fields.get("code") != self.codes[request.user]:
            return replace(self.ask_for_code(request, "That code is wrong. "), status=403)
        del self.codes[request.user]
        self._verified.add(request.user)
        return redirect("/checkout")

    def needs_code(self, request):
        return self.wants_code and request.user not in self._verified

    def show_checkout(self, request):
        if self.needs_code(request):
            return redirect("/verify")
        ref = escape(request.fields.get("ref", ""))
        return page(
            "Checkout",
            bill(self._carts[request.user]) + '<form method="post" action="/checkout">'
            f'<label>Your reference <input name="ref" value="{ref}"></label><button>Pay now</button></form>',
        )

    def place_order(self, request):
        if self.needs_code(request):
            return Response("Give your code first", 403)
        items = tuple(self._carts.pop(request.user, ()))
        ref = request.fields.get("ref")
        self._orders.append(Order(len(self._orders) + 1, request.account, ref, request.who, items))
        return redirect("/orders")

    def show_orders(self, request):
        mine = [order for order in self._orders if order.account == request.user]
        rows = "".join(f'<tr class="order"><td>Order {o.number}<td>{escape(o.ref or "")}' for o in mine)
        listed = f"<table>{rows}</table>" if rows else "<p>No orders yet."
        return page("Your orders", (greeting(request.user) if request.user else "") + listed)

    # Serving

    def receive(self, method, target, headers):
        url = urlsplit(target)
        cookie = first_match(r"(?:^|; *)login=([^;]+)", headers.get("Cookie", ""))
        who = first_match(r"who/(\S+)$", headers.get("User-Agent", ""))
        with self._lock:
            account = login.account if (login := self._logins.get(cookie)) else None
            if login and self.bind_user_agent and headers.get("User-Agent") != login.user_agent:
                login.ended = True  # the cookie looks stolen
            fields = dict(parse_qsl(url.query))
            request = Request(time.monotonic(), method, url.path, account, who, cookie, headers, fields)
            self.requests.append(request)
        return request

    def answer(self, request):
        """Return the response, or None to drop the connection."""
        route = (request.method, request.path)
        with self._lock:
            request.user = request.account if self._accepts(request.cookie) else None
            show = self.routes.get(("GET", request.path) if request.method == "HEAD" else route)
            response = show(request) if show else Response("Not found", 404)
            if self.noise and isinstance(response, Page):
                response.body += SCRIPT
            held = next((h for h in self._holds if h.route == route and not h.request), None)
            if not held:
                return response
            held.request = request
        held.arrived.set()
        held.released.wait(self.max_hold_s)
        return None if held.dropped else response

    def _accepts(self, cookie):
        login = self._logins.get(cookie)
        if not login or login.ended:
            return False
        if cookie == login.current:
            login.previous = None
            return True
        return cookie == login.previous and time.monotonic() - login.rotated_at < self.rotation_grace_s

    def _rotate(self, login):
        login.previous, login.current = login.current, secrets.token_hex(16)
        login.rotated_at = time.monotonic()
        self._logins[login.current] = login


def page(title, content, headers=None):
    return Page(
        f'<!doctype html><html lang="en"><title>{title}</title><link rel="icon" href="data:,">'
        f"<style>{STYLE}</style>{MENU}<main><h1>{title}</h1>{content}</main>",
        headers=headers or {},
    )


def greeting(account):
    return f'<p>Logged in as <b id="account">{escape(account)}</b>. <a href="/logout">Log out</a>'


def bill(items):
    rows = "".join(f'<tr class="item"><td>{escape(item)}<td>${PRICES.get(item, 0)}' for item in items)
    total = sum(PRICES.get(item, 0) for item in items)
    return f"<table>{rows}<tr><td><b>Total</b><td><b>${total}</b></table>"


def redirect(path):
    return Response(status=303, headers={"Location": path})


def set_cookie(login):
    lifetime = f"; Max-Age={30 * 24 * 3600}" if login.persistent else ""
    return {"Set-Cookie": f"login={login.current}; Path=/; HttpOnly; SameSite=Lax{lifetime}"}


def first_match(pattern, text):
    return match[1] if (match := re.search(pattern, text)) else None


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.sockets.add(self.connection)
        try:
            with suppress(ConnectionError):  # browsers get killed here
                super().handle()
        finally:
            self.server.sockets.discard(self.connection)

    def serve(self):
        shop = self.server.shop
        request = shop.receive(self.command, self.path, self.headers)
        request.socket = self.connection
        size = self.headers.get("Content-Length", "0")
        if not size.isdecimal() or int(size) > shop.max_body_bytes or "Transfer-Encoding" in self.headers:
            self.send_error(400, f"Send a Content-Length of at most {shop.max_body_bytes}")
            return
        request.body = self.rfile.read(int(size))
        if self.headers.get_content_type() in ("application/x-www-form-urlencoded", "text/plain"):
            request.fields.update(parse_qsl(request.body.decode(errors="replace")))
        if len(request.body) == int(size) and (response := shop.answer(request)):
            response.send(self)
        else:
            self.close_connection = True

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, address, shop):
        super().__init__(address, Connection)
        self.shop = shop
        self.sockets = set()

    def stop(self):
        self.shutdown()
        self.server_close()
        for kept_alive in list(self.sockets):
            with suppress(OSError):
                kept_alive.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a small shop until Ctrl-C.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--quiet", dest="noisy", action="store_false", help="no heartbeat, analytics or chat")
    parser.add_argument("--bind-user-agent", action="store_true", help="end a login whose User-Agent changes")
    parser.add_argument(
        "--wants-code", action="store_true", help="ask for a one-time code before the checkout"
    )
    with Shop(**vars(parser.parse_args())) as shop, suppress(KeyboardInterrupt):
        shop.send_code = lambda account, code: print(f"A text message for {account}: {code}", flush=True)
        print(f"The shop is at {shop.url}", flush=True)
        threading.Event().wait()
