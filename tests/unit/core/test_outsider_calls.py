import pytest

from profilelease.core import outsiders
from profilelease.core.outsiders import ALLOWED, RULES
from profilelease.protocol import transfers
from profilelease.protocol.errors import InvalidInput


def test_every_rule_is_for_a_call_on_the_list():
    assert {*RULES, *transfers.NAMES_FILES, *transfers.SETS_DOWNLOADS} <= ALLOWED


@pytest.mark.parametrize("method", ["Page.addedLater", "page.navigate", "Page.navigate ", "", "Page"])
def test_what_is_not_listed_is_refused(method):
    with pytest.raises(InvalidInput, match="may not call"):
        outsiders.check_method(method, on_browser=False)


@pytest.mark.parametrize(
    "url", ["\tfile:///a", "httpſ://a", "blob:file:///1", "about:blank/../x", ["file:///"], None]
)
def test_a_url_must_plainly_be_the_webs(url):
    with pytest.raises(InvalidInput, match="opens only"):
        RULES["Page.navigate"]({"url": url})


def test_a_context_keeps_nothing_that_widens_it():
    asked = {"disposeOnDetach": True, "originsWithUniversalNetworkAccess": ["a"], "proxyBypassList": "*"}
    assert RULES["Target.createBrowserContext"](asked) == {"disposeOnDetach": True}


def test_a_key_never_reaches_the_browsers_shortcuts():
    assert RULES["Input.dispatchKeyEvent"]({"key": "o", "nativeVirtualKeyCode": 79}) == {"key": "o"}


def test_a_device_may_be_denied_but_not_granted():
    rule, camera = RULES["Browser.setPermission"], {"permission": {"name": "camera"}}
    assert rule(camera | {"setting": "denied"})
    with pytest.raises(InvalidInput, match="camera"):
        rule(camera | {"setting": "granted"})
