"""What is masked, in an approval's fields and in a URL's path, and what is not."""

import json
import random
import string
import uuid
from urllib.parse import urlencode

import pytest

from profilelease.core.writes.classes import Circumstances, describe
from profilelease.core.writes.fields import show
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.offers import Sighting, offers
from profilelease.core.writes.operations import Body
from profilelease.core.writes.requests import Request, redact
from profilelease.core.writes.rules import Rule, matches

SHOP = "https://shop.example"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.c2lnbmF0dXJl"
KEY = "9f86d081884c7d659a2feaa0c55ad015"


def values(body, kind="application/x-www-form-urlencoded", path="/pay"):
    return [field.value for field in show(SHOP + path, {"content-type": kind}, Body(body.encode())).fields]


def each_way(name, value):
    """The value as it is shown from a form, from JSON, and from a list of names and values."""
    listed = json.dumps([{"name": name, "value": value}])
    return {
        *values(urlencode({name: value})),
        *values(json.dumps({name: value}), "application/json"),
        values(listed, "application/json")[1],
    }


@pytest.mark.parametrize(
    "field",
    ["payment[cc_cid]=737", "credit_card[verification_value]=737", "cardCode=737", "x_card_code=737", "CV2=737",
     "card[code]=737", "cvn=737", "otp_code=492817", "mfa_code=492817", "2fa_code=492817", "twoFactorCode=492817",
     "user[otp_attempt]=492817", "otp[0]=1", "smsCode=492817", "code=492817", "one-time-code=492817",
     "recovery_code=ab12-cd34", "security_answer=Rex", "user_pass=hunter2", "pass2=hunter2", "atm_pin=4821",
     f"signature={KEY}", f"code={KEY}", "cc_number=4222222222222", "pin_code=4821", "backup_codes=ab12-cd34",
     f"code_verifier={KEY}", f"SAMLResponse={KEY}"],
)  # fmt: skip
def test_a_secret_is_masked(field):
    assert each_way(*field.split("=")) == {"••••"}


@pytest.mark.parametrize(
    "field",
    ["ski_pass=3 days", "boardingPass=mobile", "require_signature=true", "delivery_signature=adult",
     "email_signature=Yours faithfully, Ann", "barcode=4006381333932", "item=4006381333932",
     "gtin=30569309025904", "device=352099001761481", "save_password=1", "otp_enabled=true", "mfa_method=sms",
     "bypass_warning=stock", "acc_value=900", "secretary=Ann", "lapel_pin=gold", "token=USDC", "code=SAVE10",
     "product[code]=492817", "postal_code=560001", "cid=1048576", "pincode=560001"],
)  # fmt: skip
def test_what_a_person_must_judge_is_shown(field):
    name, value = field.split("=")
    assert each_way(name, value) == {value}


def test_names_inside_text_are_judged_as_fields_are():
    text = (
        f"<cardCode>737</cardCode><require_signature>true</require_signature> to={SHOP}/reset/{KEY}?otp=4928"
    )
    [shown] = values(text, "text/xml")
    assert [part in shown for part in ("737", KEY, "4928", ">true<", "/reset/")] == [False] * 3 + [True] * 2


@pytest.mark.parametrize(
    ("path", "secret"),
    [
        ("/files/{}/download", JWT),
        ("/reset/MQ/{}/", f"c5x2ab-{KEY}"),
        ("/users/password/{}", "sZ3kq_Vx7-JmP2bRt9Yw"),
        ("/invitations/{}/accept", "3f2b8c1e-7a4d-4e9b-b6c0-52d1f08a9e37"),
        ("/passwort-{}", KEY),
        ("/r/{}", KEY),
    ],
)
def test_a_key_in_a_path_is_kept_nowhere_and_still_tells_two_writes_apart(path, secret):
    def kept(secret):
        return describe(Request("POST", SHOP + path.format(secret)), Circumstances()).url

    assert secret[-12:] not in kept(secret)
    assert kept(secret) == redact(kept(secret)) != kept(secret[:-1] + "0")


@pytest.mark.parametrize(
    "path",
    ["/orders/1042/pay", "/orders/3f2b8c1e-7a4d-4e9b-b6c0-52d1f08a9e37/pay", "/auth/sendVerificationEmailAgain",
     "/help/how-to-reset-your-password-in-2024", "/p/a-2-in-1-usb-c-to-hdmi-4k-60hz-adapter", "/login/oauth2/v2.0",
     "/v1/payment_intents/pi_3MtwBwLkdIwHu7ix28a3tqPa/confirm", "/auth/getHTTPStatusForUserByID"],
)  # fmt: skip
def test_words_and_ids_in_a_path_stay(path):
    assert redact(SHOP + path) == SHOP + path


def test_the_keys_that_frameworks_make_are_nearly_all_known():
    dice = random.Random(1)
    shapes = [("0123456789abcdef", 32), (string.ascii_letters + string.digits + "-_", 20),
              (string.ascii_lowercase + string.digits, 32), (string.ascii_letters, 32)]  # fmt: skip
    keys = ["".join(dice.choices(alphabet, k=length)) for alphabet, length in shapes for _ in range(1000)]
    keys += [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(1000)]
    assert sum(key in redact(f"{SHOP}/reset/{key}") for key in keys) <= len(keys) // 500


def test_an_approval_shows_a_long_id_that_the_trail_masks_but_no_reset_key():
    assert KEY not in redact(f"{SHOP}/wallets/0x{KEY}/send")
    assert values("", path=f"/wallets/0x{KEY}/send") == [f"/wallets/0x{KEY}/send"]
    assert values("", path=f"/reset/{KEY}") == []


def offered(*paths, known=()):
    writes = (describe(Request("POST", SHOP + path), Circumstances()) for path in paths)
    return [offer.pattern for offer in offers([Sighting(write, "p") for write in writes], known)]


@pytest.mark.parametrize(
    ("path", "secret"), [("/sessions/{}/ping", KEY), ("/push/{}/ack", JWT), ("/call/{}", KEY)]
)
def test_an_offer_holds_no_key_and_still_matches_the_request_that_is_sent(path, secret):
    one, other, third = (path.format(secret[:-1] + last) for last in "012")
    [narrow] = offered(one)
    assert (secret[:-1] in narrow, matches(narrow, SHOP + one), matches(narrow, SHOP + other)) == (
        False,
        True,
        False,
    )
    # A digest that nothing announces may name a function, and one of those may pay.
    assert any(matches(each, SHOP + third) for each in offered(one, other)) == ("call" not in path)


@pytest.mark.parametrize("risk", [Risk.HARMLESS, Risk.SENSITIVE])
def test_a_rule_that_spells_a_key_out_still_covers_the_write_in_the_trail(risk):
    assert offered(f"/api/{KEY}/track", known=[Rule(risk, f"shop.example/api/{KEY}/*")]) == []
