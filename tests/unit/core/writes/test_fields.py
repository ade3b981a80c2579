import json

import pytest

from profilelease.core.writes.fields import MAX_FIELDS, MAX_VALUE_CHARS, show
from profilelease.core.writes.operations import MAX_BODY_BYTES, Body
from profilelease.core.writes.secrets import MASK

FORM, JSON = "application/x-www-form-urlencoded", "application/json"
MULTIPART = "multipart/form-data; boundary=b"


def shown(body, kind=FORM, query="", whole=True):
    data = body if isinstance(body, bytes) else body.encode()
    return show(f"https://shop.example/pay{query}", {"content-type": kind}, Body(data, whole))


def pairs(*arguments, **options):
    return [(field.name, field.value) for field in shown(*arguments, **options).fields]


def test_a_form_and_its_query_are_shown_with_each_repeated_and_empty_field():
    assert pairs("n=1&n=100&gift=", query="?to=Zo%C3%AB") == [
        ("?to", "Zoë"),
        ("n", "1"),
        ("n", "100"),
        ("gift", ""),
    ]
    assert not shown("n=1").incomplete


@pytest.mark.parametrize("kind", [JSON, "text/plain", FORM])
def test_json_is_shown_by_its_paths_and_as_it_was_written(kind):
    body = '{"total": 10.10, "total": 1e3, "items": [{"id": 7}], "gift": null, "tags": []}'
    assert pairs(body, kind) == [
        ("total", "10.10"), ("total", "1e3"), ("items[0].id", "7"), ("gift", "null"), ("tags", "[]"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "name",
    ["password", "new_password2", "user[pass]", "csrfmiddlewaretoken", "_wpnonce", "accessToken", "api_key", "CVV",
     "card[cvc]", "pin", "otp", "client_secret", "cardNumber", "security_code"],
)  # fmt: skip
def test_a_secret_is_masked_wherever_its_name_stands(name):
    nested = json.dumps({"data": json.dumps({name: "hunter2"})})
    part = f'--b\r\nContent-Disposition: form-data; name="{name}"\r\n\r\nhunter2\r\n--b--'
    for each in (
        shown(f"{name}=hunter2"),
        shown("", query=f"?{name}=hunter2"),
        shown(nested, JSON),
        shown(part, MULTIPART),
    ):
        assert [(field.value, field.masked) for field in each.fields] == [(MASK, True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4242 4242 4242 4242", f"{MASK} 4242"),
        ("card 378282246310005, thanks", f"card {MASK} 0005, thanks"),
        ("eyJhbGciOiJIUzI1NiJ9.e30.c2ln", MASK),
        (
            'mutation { login(user: "ann", password: "a b") }',
            f'mutation {{ login(user: "ann", password: {MASK}) }}',
        ),
        ("<Password>hunter2</Password>", f"<Password>{MASK}</Password>"),
        ("ref=1&token=abc&n=2", f"ref=1&token={MASK}&n=2"),
    ],
)
def test_a_secret_is_masked_inside_text(text, expected):
    assert pairs(text, "text/plain") == [("(body)", expected)]


def test_what_a_person_must_judge_is_not_masked():
    body = "amount=4999.00&tokens=500&passengers=2&shipping=express&order=4242424242424241&at=1767225600000"
    assert not any(field.masked for field in shown(body).fields)


@pytest.mark.parametrize(
    "partly",
    [
        shown("a=1", whole=False),
        shown("a=1", query="/" + "x" * 500),
        shown(b"\xff\x00", "application/x-protobuf"),
        shown("a=1&" * (MAX_FIELDS + 1)),
        shown("a=" + "x" * (MAX_VALUE_CHARS + 1)),
        shown("x" * 1000 + "=1"),
        shown("a=" + "x" * MAX_BODY_BYTES),
        shown("[" * 100_000, JSON),
        shown("[" * 40 + '{"password": "hunter2"}' + "]" * 40, JSON),
        shown("a=" + "eyJ-" * 60_000),
        shown(json.dumps({"k" * 200_000: [0] * 300}), JSON),
        shown("no boundary", MULTIPART),
        shown(
            '--b\r\nContent-Disposition: form-data; name="f"; filename="a.csv"\r\n\r\n1,2\r\n--b--', MULTIPART
        ),
    ],
)
def test_whatever_is_left_out_makes_it_incomplete_and_the_rest_is_bounded(partly):
    assert partly.incomplete
    assert "hunter2" not in repr(partly.fields)
    assert len(partly.likeness) < 3 * MAX_BODY_BYTES
    assert len(partly.fields) <= MAX_FIELDS
    assert all(len(field.name) + len(field.value) < MAX_VALUE_CHARS + 300 for field in partly.fields)


def test_control_characters_are_written_as_escapes():
    assert pairs('{"a\\n": "\\u001b[2J\\u202e\\ud800"}', JSON) == [("a\\n", "\\x1b[2J\\u202e\\ud800")]


def test_only_secrets_may_differ_in_a_repeat():
    assert shown("n=1&csrf=a").likeness == shown("n=1&csrf=b").likeness != shown("n=2&csrf=a").likeness
    assert shown(b"\xff1", "").likeness != shown(b"\xff2", "").likeness
