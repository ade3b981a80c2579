import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.pretty import pretty_repr

from profilelease.core.parsers.proxy import Proxy, parse_proxy
from profilelease.protocol.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("http://proxy.test:8080", ("http", "proxy.test", 8080)),
        (" HTTPS://Proxy.Test/\r\n", ("https", "proxy.test", 443)),
        ("\ufeffproxy.test:8080", ("http", "proxy.test", 8080)),
        ("socks5h://ann:pw@10.0.0.1", ("socks5", "10.0.0.1", 1080, "ann", "pw")),
        ("socks5://[0:0::1]:9", ("socks5", "::1", 9)),
        ("http://a%40b:p%3A%2F%25@h:1", ("http", "h", 1, "a@b", "p:/%")),
        ("http://a@b.test:p@s/s#?:x@h:1", ("http", "h", 1, "a@b.test", "p@s/s#?:x")),
        ("http://key:@h:1", ("http", "h", 1, "key")),
        ("http://bücher.test:1", ("http", "xn--bcher-kva.test", 1)),
        ("ann:pw@h:1", ("http", "h", 1, "ann", "pw")),
        ("h:1:ann:p%40:w@x", ("http", "h", 1, "ann", "p%40:w@x")),
        ("h:1:ann@mail.test:1234", ("http", "h", 1, "ann@mail.test", "1234")),
        ("[::1]:1:ann:pw", ("http", "::1", 1, "ann", "pw")),
        ("socks5://h:1:ann:pw", ("socks5", "h", 1, "ann", "pw")),
        ("socks5://h:1:ann:p@w", ("socks5", "h", 1, "ann", "p@w")),
    ],
)
def test_the_forms_that_people_write(text, fields):
    assert parse_proxy(text) == Proxy(*fields)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no port"),
        ("hunter2", "no port"),
        ("ann:hunter2", "known form"),
        ("ann:hunter2:h:1", "known form"),
        ("hunter2://h:1", "scheme"),
        ("socks4://ann:hunter2@h:1", "scheme"),
        ("http://ann:hunter2@h:0", "port"),
        ("http://ann:hunter2@h:65536", "port"),
        ("http://ann:hunter2@:1", "host"),
        ("http://ann:hunter2@a b:1", "host"),
        ("http://ann:hunter2@[hunter2]:1", "host"),
        ("http://ann:hunter2@h:1/path", "known form"),
        ("http://ann:hunter2\n@h:1", "control character"),
        ("http://ann:hunter2%ff@h:1", "percent"),
        ("http://:hunter2@h:1", "no user name"),
        ("http://a%3Ab:hunter2@h:1", "colon"),
        ("http://ann:1:hunter2:x@h:1", "read in two ways"),
        ("socks5://hunter2@h:1", "needs a password"),
        (f"socks5://ann:{'hunter2' * 40}@h:1", "255 bytes"),
    ],
)
def test_a_refusal_names_the_cause_and_never_the_password(text, cause):
    with pytest.raises(InvalidInput, match=f"cannot be used: [^.]*{cause}") as refusal:
        parse_proxy(text)
    assert "hunter2" not in str(refusal.value)


@given(
    st.sampled_from(["http", "https", "socks5"]),
    st.sampled_from(["proxy.test", "10.0.0.1", "::1"]),
    st.integers(1, 65535),
    st.text(min_size=1, max_size=40).filter(lambda name: ":" not in name),
    st.text(min_size=1, max_size=40),
)
def test_the_url_reads_back(scheme, host, port, username, password):
    proxy = Proxy(scheme, host, port, username, password)
    assert parse_proxy(proxy.url) == proxy


@given(st.lists(st.sampled_from(["http://", *":@/[]%.1a é", "::1", "80"])).map("".join) | st.text())
def test_any_text_is_read_or_refused(text):
    try:
        proxy = parse_proxy(text)
    except InvalidInput:
        return
    assert parse_proxy(proxy.url) == proxy


@pytest.mark.parametrize("text", ["http://ann:hunter2@h:1", "http://hunter2:@h:1"])
def test_no_secret_is_shown(text):
    proxy = parse_proxy(text)
    assert "hunter2" not in f"{proxy.id} {proxy} {proxy!r} {pretty_repr(proxy)}"


def test_the_id_follows_the_user_name_and_not_the_password():
    ids = [parse_proxy(text).id for text in ("h:1:ann-de:old", "h:1:ann-de:new", "h:1:ann-fr:old")]
    assert ids == ["http://ann-de@h:1", "http://ann-de@h:1", "http://ann-fr@h:1"]
