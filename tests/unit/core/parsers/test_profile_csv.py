from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profilelease.core.parsers.profile_csv import MAX_FILE_BYTES, MAX_PROFILES, Row, parse_profiles
from profilelease.core.parsers.proxy import Proxy
from profilelease.protocol.errors import InvalidInput

CLEAN = """name,dir,proxy,account,tags,browser
shop-1,/srv/shop 1,http://user:SECRET@proxy.example:8080,alice@example.com,"eu, vip",/usr/bin/chromium
café,,proxy.example:8081:user:SECRET,,eu,
007,,,,,
"""
ROWS = [
    Row(
        2,
        "shop-1",
        "/srv/shop 1",
        Proxy("http", "proxy.example", 8080, "user", "SECRET"),
        "alice@example.com",
        ("eu", "vip"),
        "/usr/bin/chromium",
    ),
    Row(3, "café", proxy=Proxy("http", "proxy.example", 8081, "user", "SECRET"), tags=("eu",)),
    Row(4, "007"),
]
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace('"eu; vip"', "eu, vip")


def parse(text):
    return parse_profiles(text.encode())


def without_lines(rows):
    return [(row.name, row.dir, row.proxy, row.account, row.tags, row.browser) for row in rows]


def test_a_clean_file():
    assert parse(CLEAN) == ROWS
    assert "SECRET" not in repr(ROWS)


SAVED = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "letter case": HEADER.title() + "\n" + BODY,
    "spaces": CLEAN.replace(",", " , "),
    "no-break spaces": CLEAN.replace("\n", "\xa0\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "a title of two lines": '"Accounts, EU\nMarch",,,,,\n' + CLEAN,
    "a title": "Our accounts; by name,,,,,\nName\n\n" + CLEAN,
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "remarks": CLEAN.replace("browser", "browser,Notes").replace("007,,,,,", "007,,,,,,new"),
    "a note of several lines": CLEAN.replace("browser", "browser,Notes").replace(
        "chromium\n", 'chromium,"Call Ann,\nor ""Bob"", first" \n'
    ),
    "short rows": CLEAN.replace("007,,,,,", "007"),
    "joined files": CLEAN.replace("007", f"\ufeff{HEADER}\n007"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "repeated tags": CLEAN.replace("eu, vip", "eu;vip;eu;"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(how):
    assert without_lines(parse(SAVED[how])) == without_lines(ROWS)


def test_columns_come_in_any_order_and_only_the_name_is_needed():
    assert parse("tags;name\neu;a") == [Row(2, "a", tags=("eu",))]
    assert parse("Title\n\nname\na\n\nb") == [Row(4, "a"), Row(6, "b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'a header with a "name" column'),
        ("a,host:1:user:SECRET", 'a header with a "name" column'),
        ("name,dir\n,\n", "no profiles below its header in row 1"),
        ("name,proxi\na,host:1:user:SECRET", 'Row 1, column 2: "proxi" is not one of'),
        ("name,host:1:user:SECRET\na", "Row 1, column 2: This is not one of"),
        ("name,dir,Dir\na", 'Row 1, column 3: "dir" is there twice'),
        ("name,proxy\n\n,host:1:user:SECRET", "Row 3, column name: It is empty"),
        ("name,proxy\na,ftp://user:SECRET@host", "Row 2, column proxy: .* scheme"),
        ("name,proxy\na,host:1:user:half,SECRET", "Row 2, column 3: It has no heading"),
        ("name,account,proxy\na,host:1:user:SECRET", "Row 2, column account: It holds a proxy"),
        ("name,proxy\nhttp://user:SECRET@host:1,a", "Row 2, column name: It holds a proxy"),
        ('name,tags,proxy\na,"eu,host:1:user:SECRET\nb,eu,', "Row 2, column tags: .* unclosed quote"),
        ('name,notes\na,"SECRET\nb,x\nc,y', "Row 2, column notes: .* unclosed quote"),
        ('name,notes\na,"\nb', "Row 2, column notes: .* unclosed quote"),
        ('name,tags\na,"\nb', "Row 2, column tags: .* unclosed quote"),
        ('name,notes\na,"x\nb,27"\nc,', "Row 2, column notes: .* unclosed quote"),
        ('notes,name\n"x,a\n27",b', "Row 2, column notes: .* unclosed quote"),
        ('name;tags;notes\ra;;"x\rb;"eu"', "Row 2, column notes: .* unclosed quote"),
        ('name,notes,"\nname\na', "Row 1, column 3: "),
        ("name\nSECRET\u202eb", "Row 2, column name: .* control character"),
        ("name,tags\na," + "x" * 201, "Row 2, column tags: The tag has 201 characters"),
        pytest.param('name\na\n"' + "SECRET\n" * 30_000, "Row 3 has a cell that is too long", id="long cell"),
        ("name\né\nb\ne\u0301", "Row 4, column name: Row 2 has the same name"),
        ("```\nname\na\n```", "Row 4, column name: It is only punctuation"),
        ("name,dir\na,/srv/a\nb,/srv/a/", "Row 3, column dir: Row 2 has the same dir"),
        ("name,account\na,alice\nb,alice", "Row 3, column account: Row 2 has the same account"),
    ],
)
def test_a_refusal_names_its_place_and_no_password(text, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        parse(text)
    assert "secret" not in str(refusal.value).lower()


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_another_encoding_is_refused_rather_than_guessed(encoding, line):
    with pytest.raises(InvalidInput, match=f"Line {line} of the file is not UTF-8"):
        parse_profiles(CLEAN.encode(encoding))


def test_the_limits():
    full = "name\n" + "".join(f"p{number}\n" for number in range(MAX_PROFILES))
    assert len(parse(full)) == MAX_PROFILES
    with pytest.raises(InvalidInput, match="more than 50,000 profiles"):
        parse(full + "one-more")
    with pytest.raises(InvalidInput, match="more than 1,048,576 lines"):
        parse("name\na" + "\n" * 2_000_000)
    with pytest.raises(InvalidInput, match="larger than 10 MB"):
        parse_profiles(bytes(MAX_FILE_BYTES + 1))


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.text(',;\t"\r\n\0 :@a', max_size=5))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(start, cut, inserted):
    with suppress(InvalidInput):
        assert all(row.name for row in parse(CLEAN[:start] + inserted + CLEAN[start + cut :]))
