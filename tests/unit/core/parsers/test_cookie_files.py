import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profilelease.core.parsers.cookie_files import (
    MAX_ENTRIES,
    MAX_FILE_BYTES,
    MAX_PROBLEMS,
    MAX_RECORDS,
    parse_cookie_file,
)
from profilelease.protocol.errors import InvalidInput
from tests.support.files.cookie_samples import (
    ACCEPTED,
    FROM_NETSCAPE,
    GOOD,
    NETSCAPE,
    NOW,
    REFUSED_BY_CHROMIUM,
)

REFUSED = [
    *REFUSED_BY_CHROMIUM,
    ({"sameSite": "SECRET"}, "sameSite"),
    ({"partitionKey": "https://top.example"}, "must be Secure"),
    ({"partitionKey": "SECRET", "secure": True}, "its origin"),
    ({"partitionKeyOpaque": True, "secure": True}, "its partition ended"),
    ({"value": "SECRET\ud800"}, "not UTF-8"),
    ({"expires": float("nan")}, "not a number"),
]


def parse(text):
    return parse_cookie_file(text.encode(), NOW)


def parse_state(*cookies, origins=()):
    return parse(json.dumps({"cookies": cookies, "origins": origins}))


@pytest.mark.parametrize(
    "text",
    [
        NETSCAPE,
        "\ufeff" + NETSCAPE.replace("\n", "\r\n"),
        NETSCAPE.replace("\n", "\r"),
        NETSCAPE.replace("\n", "  \n"),
        NETSCAPE.replace("\n", "\t\n"),
        NETSCAPE.rstrip(),
        NETSCAPE.replace("shop.example", "shop.example:8443"),
        NETSCAPE.replace("TRUE", "true"),
        NETSCAPE.replace("\t0\t", "\t-1\t"),
        NETSCAPE.replace("\t\t", "\t0\t").replace("\t", "    "),
        NETSCAPE.partition("\n")[2],
    ],
)
def test_cookies_txt_as_people_save_it(text):
    found = parse(text)
    assert (found.cookies, found.problems) == (FROM_NETSCAPE, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"SECRET", "seven fields"),
        (b"a.example\tFALSE\t/\tFALSE\t0\tid\tSECRET\tmore", "seven fields"),
        (b"a.example\tSECRET\t/\tFALSE\t0\tid\tv", "TRUE or FALSE"),
        (b"a.example\tFALSE\t/\tFALSE\tSECRET\tid\tv", "not a number"),
        (b"a.example\tFALSE\t/\tFALSE\t1\tid\tSECRET", "expired"),
        (b"a.example\tFALSE\t/\tFALSE\t0\tid\tSECRET\xe9", "not UTF-8"),
    ],
)
def test_a_bad_line_is_reported_and_the_rest_kept(line, cause):
    found = parse_cookie_file(b"# title\n" + line + b"\n" + NETSCAPE.encode(), NOW)
    [problem] = found.problems
    assert found.cookies == FROM_NETSCAPE
    assert problem.startswith("Line 2 ")
    assert cause in problem
    assert "SECRET" not in problem


@pytest.mark.parametrize(("saved", "params"), ACCEPTED)
def test_a_cookie_becomes_cdp_parameters(saved, params):
    for found in (parse_state(GOOD | saved), parse(json.dumps([GOOD | saved]))):
        assert (found.cookies, found.problems) == ([GOOD | params], [])


@pytest.mark.parametrize("wrap", [list, lambda cookies: {"cookies": cookies}], ids=["array", "object"])
@pytest.mark.parametrize("start", ["", "\ufeff", "\ufeff\n \t"])
@pytest.mark.parametrize(("indent", "ending"), [(None, ""), (4, "\n"), ("\t", "\r\n"), (0, "\r")])
def test_json_as_people_save_it(wrap, start, indent, ending):
    text = json.dumps(wrap(FROM_NETSCAPE), indent=indent, ensure_ascii=False) + "\n\n"
    found = parse(start + text.replace("\n", ending))
    assert (found.cookies, found.problems) == (FROM_NETSCAPE, [])


@pytest.mark.parametrize(("saved", "cause"), REFUSED)
def test_a_bad_cookie_is_reported_and_the_rest_kept(saved, cause):
    found = parse_state(GOOD | saved, GOOD)
    [problem] = found.problems
    assert found.cookies == [GOOD]
    assert problem.startswith("Cookie 1 ")
    assert cause in problem
    assert "SECRET" not in repr(found)


def test_local_storage_is_kept_by_origin():
    items = [{"name": "k", "value": "line\n日本"}, {"name": "half", "value": "\ud800"}, {"name": "k2"}]
    found = parse_state(
        origins=[
            {"origin": "HTTPS://Shop.example:443/", "localStorage": items, "indexedDB": [{}]},
            {"origin": "http://127.0.0.1:8000", "localStorage": [{"name": "", "value": ""}]},
            {"origin": "file:///SECRET", "localStorage": items},
        ]
    )
    assert found.local_storage == {
        "https://shop.example": {"k": "line\n日本"},
        "http://127.0.0.1:8000": {"": ""},
    }
    assert [problem.partition(" was left out")[0] for problem in found.problems] == [
        "Item 2 of the localStorage of https://shop.example",
        "Item 3 of the localStorage of https://shop.example",
        "Database 1 of the IndexedDB of https://shop.example",
        "Origin 3",
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "no usable cookie"),
        (lambda: b'{"cookies": [], "origins": []}', "no usable cookie"),
        (lambda: b"a.example\tFALSE\t/\tFALSE\t1\tid\tv", "Line 1 was left out: it has expired"),
        (lambda: NETSCAPE.encode("utf-16"), "saved as UTF-16"),
        (lambda: ("\ufeff" + json.dumps([GOOD])).encode("utf-16-be"), "saved as UTF-16"),
        (lambda: b"[]", "no usable cookie"),
        (lambda: json.dumps([GOOD | {"expiry": NOW - 1}]).encode(), "Cookie 1 was left out: it has expired"),
        (lambda: json.dumps([GOOD, {"value": "SECRET"}]).encode(), "entry 2 .*`name`.*Puppeteer.*wget"),
        (lambda: json.dumps([GOOD, GOOD | {"expiry": "SECRET"}]).encode(), "entry 2 .*expiry"),
        (lambda: b'{"cookies":\n["SECRET', "broken at line 2, column 2"),
        (lambda: b"# SECRET\r\n// export\n" + json.dumps([GOOD]).encode(), "text before its JSON"),
        (lambda: b"```json\n[]\n```", "text before its JSON"),
        (lambda: b'/* SECRET *\n */ {"cookies": []}', "text before its JSON"),
        (lambda: b'{"cookies": "SECRET"}', "not a list"),
        (lambda: b'{"cookies":' + b"[" * 100_000, "nested too deeply"),
        (lambda: b"x\n" * (MAX_ENTRIES + 1), "more than 50,000 entries"),
        (lambda: b"\n" * 1_000_000, "more than 200,000 lines"),
        (lambda: bytes(MAX_FILE_BYTES + 1), "larger than 20 MB"),
    ],
)
def test_a_file_with_nothing_to_use_is_refused(make, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        parse_cookie_file(make(), NOW)
    assert "SECRET" not in str(refusal.value)


def test_a_database_that_is_too_large_costs_no_other():
    def database(records):
        return {"name": "SECRET", "version": 1, "stores": [{"name": "s", "records": [{}] * records}]}

    origin = {
        "origin": "https://shop.example",
        "indexedDB": [database(1), database(MAX_RECORDS), database(1)],
    }
    found = parse_state(origins=[origin])
    assert [stored.place[:10] for stored in found.stored["https://shop.example"]] == [
        "Database 1",
        "Database 3",
    ]
    assert "Database 2 of the IndexedDB of https://shop.example was left out: with it" in repr(found)
    assert "SECRET" not in repr(found)


def test_problems_are_bounded():
    problems = parse_state(GOOD, *[None] * (MAX_PROBLEMS + 7)).problems
    assert problems[MAX_PROBLEMS:] == ["7 more entries were left out."]


ANY_JSON = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.just([])
ANY_COOKIE = st.dictionaries(
    st.sampled_from([*GOOD, "expires", "expiry", "hostOnly", "sameSite", "partitionKey"]),
    ANY_JSON,
    max_size=2,
)


@settings(derandomize=True, deadline=None)
@given(ANY_COOKIE)
def test_no_cookie_costs_its_neighbour(changes):
    found = parse_state(GOOD | changes, GOOD)
    assert found.cookies[-1] == GOOD
    assert len(found.cookies) + len(found.problems) == 2


def test_each_part_that_is_not_imported_is_named_once():
    origin = {"origin": "https://shop.example", "sessionStorage": [{}], "empty": []}
    state = {
        "cookies": [GOOD | {"firstPartyDomain": "a.example", "size": 8}] * 2,
        "origins": [origin],
        "credentials": [{"privateKey": "SECRET"}],
        "SECRET123": 1,
    }
    problems = parse_cookie_file(json.dumps(state).encode(), NOW).problems
    assert [problem.removesuffix(" was left out: it cannot be imported.") for problem in problems] == [
        "An unknown part of the file",
        'The part "credentials" of the file',
        'The part "firstPartyDomain" of its cookies',
        'The part "sessionStorage" of https://shop.example',
    ]
