from concurrent.futures import ThreadPoolExecutor

import pytest

from profilelease.protocol.errors import InvalidInput
from profilelease.settings import Settings
from profilelease.storage.crypto import Key


def test_racers_get_one_private_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(Key.load, [Settings(tmp_path / "new/home")] * 8))
    assert len({key.fingerprint for key in keys}) == 1
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "new/home").iterdir()] == [0o600]


@pytest.mark.parametrize("text", ["", "hunter2", "AGE-SECRET-KEY-1HUNTER2"])
def test_a_bad_key_file_is_neither_quoted_nor_replaced(home, text):
    (home / "key").write_text(text)
    with pytest.raises(InvalidInput, match="exactly one age identity") as refusal:
        Key.load(Settings(home))
    assert "hunter2" not in str(refusal.value).lower()
    assert (home / "key").read_text() == text


def test_a_wrong_key_is_told_from_corruption(key, tmp_path):
    other, sealed = Key.load(Settings(tmp_path)), key.seal(b"cookies")
    assert key.open(sealed) == b"cookies"
    assert key.digest(b"a") != other.digest(b"a")
    with pytest.raises(InvalidInput, match=r"another key.*PROFILELEASE_KEY"):
        other.open(sealed)
    for length in range(len(sealed)):
        with pytest.raises(InvalidInput, match="corrupt"):
            key.open(sealed[:length])
