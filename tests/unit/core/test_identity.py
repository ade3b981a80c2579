import pytest
from msgspec.structs import replace

from profilelease.browsers import client_hints
from profilelease.core import identity
from profilelease.core.records import BrowserKind, Identity, Options, Profile
from profilelease.protocol.errors import InvalidInput
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from tests.support.product import stores

CHROME = BrowserKind(brand="Google Chrome", version="131.0.6778.85", mode="headless", system="linux")
NEWER = replace(CHROME, version="132.0.6834.57")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Agent/1\r\nCookie: a=b", "control character"),
        ("Agent/1\x00", "control character"),
        ("Agent/1\x1b[2J", "control character"),
        ("Agent/1\x7f", "control character"),
        ("Agent/\u202e1", "not ASCII"),
        ("Agent/\udc80", "not ASCII"),
        ("x" * 1001, "over 1,000 characters"),
        ("  ", "is blank"),
        ("User-Agent: Agent/1", "header's name"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_bad_user_agent_is_refused_when_it_is_set(text, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        stores.add("p", user_agent=text)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("adopted", "own_to", "expected"),
    [
        (
            "WebKit/537.36 Chrome/131.0.0.0 Edg/131.0.0.0",
            CHROME,
            "WebKit/537.36 Chrome/132.0.0.0 Edg/132.0.0.0",
        ),
        ("HeadlessChrome/131.0.6778.85", CHROME, "HeadlessChrome/132.0.6834.57"),
        ("Chrome/131.0.0.0", None, "Chrome/131.0.0.0"),
    ],
)
def test_only_a_browsers_own_version_follows_an_upgrade(adopted, own_to, expected):
    profile = Profile(name="p", identity=Identity(user_agent=adopted, own_to=own_to))
    assert identity.wanted(profile, NEWER).user_agent == expected
    given = replace(profile, options=Options(user_agent=adopted))
    assert identity.wanted(given, NEWER).user_agent == adopted


def test_a_login_from_a_desktops_browser_has_a_windows_user_agent_from_the_start():
    profile = Profile(name="p", key_store="keyring", identity=Identity())
    assert identity.wanted(profile, CHROME).user_agent.endswith("Gecko) Chrome/131.0.0.0 Safari/537.36")
    for other in (replace(profile, identity=None), replace(profile, key_store="basic")):
        assert identity.wanted(other, CHROME) == Identity()
    for browser in (replace(CHROME, system="darwin"), replace(CHROME, brand="Vivaldi", version="7.0.3495")):
        assert identity.wanted(profile, browser) == Identity()


@pytest.mark.parametrize("pinned", [False, True])
def test_the_identity_returns_with_a_removed_profiles_files(tmp_path, pinned):
    place = {"directory": str(tmp_path / "own")} if pinned else {}
    stores.add("p", user_agent="Agent/1", **place)
    for options, expected in ((place, "Agent/1"), ({"directory": str(tmp_path / "other")}, None)):
        with Fleet() as fleet:
            registration.remove(fleet, "p")
        stores.add("p", **options)
        assert stores.profile("p").user_agent == expected


@pytest.mark.parametrize(
    ("major", "header"),
    [
        (120, '"Not_A Brand";v="8", "Chromium";v="120", "Google Chrome";v="120"'),
        (124, '"Chromium";v="124", "Google Chrome";v="124", "Not-A.Brand";v="99"'),
        (131, '"Google Chrome";v="131", "Chromium";v="131", "Not_A Brand";v="24"'),
    ],
)
def test_the_brands_are_those_that_chrome_of_that_version_sent(major, header):
    hints = client_hints.metadata(Identity(user_agent=f"Chrome/{major}.0.0.0"), CHROME)
    assert client_hints.agree({"sec-ch-ua": header}, hints)
    assert not client_hints.agree({"sec-ch-ua": header.replace("Not", "No")}, hints)


def test_languages_are_sent_as_chromium_sends_them():
    sent = identity.as_sent(["de-CH", "de-DE", "it", "en-US", "de"])
    assert identity.language_header(sent) == "de-CH,de-DE;q=0.9,de;q=0.8,it;q=0.7,en-US;q=0.6,en;q=0.5"
