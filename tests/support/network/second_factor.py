"""Makes the tests' site ask for a password, and then for a TOTP code, which it works out by RFC 6238."""

import base64
import hmac
import secrets
import time

from examples.shop import page

PASSWORD = "correct-horse-7"
KEY = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP"

_FIRST = """<form method="post" action="/login"><label>Account <input name="account"></label>
<label>Password <input name="password" type="password"></label><button>Log in</button></form>"""
_SECOND = """<form method="post" action="/login/code"><input type="hidden" name="ticket" value="{}">
<label>Code <input name="code"></label><button>Verify</button></form>"""
_REFUSED = '<p role="alert">That is wrong.'


def _code(at):
    digest = hmac.digest(base64.b32decode(KEY), int(at // 30).to_bytes(8), "sha1")
    start = digest[-1] & 15
    return f"{(int.from_bytes(digest[start : start + 4]) & 0x7FFFFFFF) % 10**6:06}"


def require_second_factor(site):
    tickets = {}

    def password(request):
        if request.fields.get("password") != PASSWORD:
            return page("Log in", _REFUSED + _FIRST)
        tickets[ticket := secrets.token_hex()] = request.fields["account"]
        return page("Second factor", _SECOND.format(ticket))

    def code(request):
        account = tickets.pop(request.fields.get("ticket"), None)
        if not account or request.fields.get("code") not in (_code(time.time()), _code(time.time() - 30)):
            return page("Log in", _REFUSED + _FIRST)
        request.fields["account"] = account
        return site.log_in(request)

    site.routes |= {
        ("GET", "/login"): lambda request: page("Log in", _FIRST),
        ("POST", "/login"): password,
        ("POST", "/login/code"): code,
    }
