import json

from hypothesis import given
from hypothesis import strategies as st

from profilelease.guard.login.storage_copies import MAX_BYTES, MAX_ITEM_BYTES, MAX_ORIGINS, SessionStorage

SHOP = "https://shop.example"


def kept(storage):
    return json.loads(storage.text() or "{}")


def test_a_large_item_is_left_out_and_its_old_value_does_not_stay():
    storage = SessionStorage()
    storage.set(SHOP, "token", "secret")
    storage.set(SHOP, "cache", "small")
    storage.set(SHOP, "cache", "x" * MAX_ITEM_BYTES)
    assert kept(storage) == {SHOP: {"token": "secret"}}


def test_the_origin_that_was_written_longest_ago_makes_room():
    storage = SessionStorage()
    for number in range(MAX_ORIGINS):
        storage.set(f"https://{number}.example", "token", "old")
    storage.set("https://0.example", "token", "new")
    storage.set(SHOP, "token", "secret")
    assert len(kept(storage)) == MAX_ORIGINS
    assert {"https://0.example", "https://1.example", SHOP} - kept(storage).keys() == {"https://1.example"}


UNITS = st.sampled_from(["\ud800", "é", '"x'])
WRITES = st.tuples(st.sampled_from("abc"), st.text(max_size=2), UNITS, st.integers(0, 20_000))


@given(st.lists(WRITES, min_size=20))
def test_the_text_is_bounded_and_reads_back(writes):
    storage = SessionStorage()
    for origin, key, unit, count in writes:
        storage.set(origin, key, unit * count)
    text = storage.text()
    assert text.isascii()
    assert len(text) <= MAX_BYTES
    assert SessionStorage(text).text() == text


def test_a_sites_own_cache_makes_room_for_its_token():
    storage = SessionStorage()
    for number in range(300):
        storage.set(SHOP, f"cache-{number}", "x" * 1000)
    storage.set(SHOP, "access_token", "y" * 2000)
    assert "access_token" in kept(storage)[SHOP]
