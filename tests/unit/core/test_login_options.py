import pytest

from profilelease.core.logins import login_options
from profilelease.protocol.errors import InvalidInput


@pytest.mark.parametrize(
    "text",
    ["#account", "a[href*=logout]", 'a[href="/out?x=(1"]', "nav > .me, body.in", r".md\:flex", "[data-user]",
     "body:not(.guest):has(> a[rel=me])", "li:nth-child(2n+1)", ".größe", "a.b ~ *", ":root .a"],
)  # fmt: skip
def test_a_selector_is_accepted(text):
    assert login_options.selector(text) == text


@pytest.mark.parametrize(
    "text",
    ["a[", "a)", "a[b='c]", "#", "a >", "a,", " ", "//a[@id]", "text=Log out", "a:has-text('Out')", "a\nb"],
)
def test_a_plainly_broken_selector_is_refused(text):
    with pytest.raises(InvalidInput, match="not a CSS selector"):
        login_options.selector(text)


@pytest.mark.parametrize(
    "text",
    ["shop.example/me", "file:///hunter2", "https://", "http://[a/", "http://a:hunter2/", "http://a/b c",
     "https://ann:hunter2@shop.example/"],
)  # fmt: skip
def test_a_bad_url_is_refused_and_not_quoted(text):
    with pytest.raises(InvalidInput) as refused:
        login_options.page_url(text)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(("text", "advice"), [("shop.example", r"shop.example/\*"), ("wss://a", "WebSocket")])
def test_a_pattern_that_no_page_could_match_is_refused(text, advice):
    with pytest.raises(InvalidInput, match=advice):
        login_options.page_pattern(text)
