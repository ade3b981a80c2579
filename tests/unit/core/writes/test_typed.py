import pytest

from profilelease.core.writes import typed
from profilelease.core.writes.typed import Typed

SHOP = "https://ann.example"


def typing(*fields):
    """Key by key, with a click before each field. `\\b` is Backspace."""
    found = Typed()
    for field in fields:
        found.note_input("Input.dispatchMouseEvent", {"type": "mousePressed"})
        for key in field:
            what = {"key": "Backspace"} if key == "\b" else {"key": key, "text": key}
            found.note_input("Input.dispatchKeyEvent", {"type": "keyDown", **what})
            found.note_input("Input.dispatchKeyEvent", {"type": "keyUp", "key": what["key"]})
    return found


@pytest.mark.parametrize(
    ("fields", "address", "shown"),
    [
        (["42429\b42"], "/otp/424242?code=424242&page=2#424242", "/otp/{typed}?code=&page=2#{typed}"),
        (list("424242"), "/otp/424242/check", "/otp/{typed}/check"),
        (["424242"], "/otp/ann-424242.json?next=%2Fotp%2F424242", "/otp/{typed}?next="),
        (["café au lait"], "/find/caf%C3%A9%20au%20lait?q=caf%C3%A9+au", "/find/{typed}?q="),
        (["ann+1@orders.example"], "/orders/ann+1@orders.example", "/orders/{typed}"),
        (["ann.example", "check", "100"], "/checkout/100", "/checkout/100"),
    ],
)
def test_an_address_loses_what_was_typed_and_keeps_the_sites_own_words(fields, address, shown):
    assert typing(*fields).hidden_in(SHOP + address) == SHOP + shown


def test_a_reply_counts_as_typed():
    (found := Typed()).note_reply("424242")
    assert found.hidden_in(f"{SHOP}/otp/424242") == f"{SHOP}/otp/{{typed}}"


@pytest.mark.parametrize(("other", "alike"), [("/cart/7/pay", True), ("/cart/7", False), ("/a/7/pay", False)])
def test_a_masked_address_may_be_any_that_fits(other, alike):
    assert typed.may_be_alike("/cart/{typed}/pay", other) is alike
