"""What a roaming profile keeps beside its snapshots, for when the store fails it.

A *receipt* for each lease shows later whether the store has forgotten one. A *spare jar* carries the cookies
of a host that cannot reach the store. Names are used once, so nothing late can replace something newer.
"""

import re

from profilelease.core.profiles.copies import Receipt
from profilelease.storage.blobs import Blobs
from profilelease.storage.crypto import Key

_RECEIPT = re.compile(r"(\d{1,18})-(\d{1,18})-(\d{1,18}\.\d{1,18})\.lease\.age")
_JAR = re.compile(r"(\d{1,18})-(\d{1,18})\.jar\.age")
_TIDY_EVERY_TOKENS = 17  # a prime, since tokens may rise in twos or threes


class RoamingFiles:
    def __init__(self, blobs: Blobs, key: Key, folder: str) -> None:
        self._blobs, self._key, self._folder = blobs, key, folder

    def put_receipt(self, receipt: Receipt, owner: str) -> None:
        self._blobs.put(self._receipt_path(receipt), self._key.seal(owner.encode()))
        if receipt.token % _TIDY_EVERY_TOKENS == 0:
            self._blobs.delete([self._receipt_path(old) for old in self._receipts() if old < receipt])

    def last_receipt(self) -> Receipt | None:
        return max(self._receipts(), default=None)

    def owner_of(self, receipt: Receipt) -> str | None:
        sealed = self._blobs.get(self._receipt_path(receipt))
        return self._key.open(sealed).decode() if sealed else None

    def put_jar(self, token: int, sequence: int, sealed: bytes) -> None:
        self._blobs.put(self._jar_path(token, sequence), sealed)
        self._blobs.delete([self._jar_path(*old) for old in self._jars() if old < (token, sequence)])

    def last_jar(self) -> bytes | None:
        stamp = max(self._jars(), default=None)
        return self._blobs.get(self._jar_path(*stamp)) if stamp else None

    def _receipts(self) -> list[Receipt]:
        return [Receipt(int(name[1]), int(name[2]), float(name[3])) for name in self._named(_RECEIPT)]

    def _jars(self) -> list[tuple[int, int]]:
        return [(int(name[1]), int(name[2])) for name in self._named(_JAR)]

    def _named(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [name for blob in self._blobs.list(self._folder) if (name := pattern.fullmatch(blob.name))]

    def _receipt_path(self, receipt: Receipt) -> str:
        return f"{self._folder}/{receipt.token}-{receipt.version}-{receipt.at:.6f}.lease.age"

    def _jar_path(self, token: int, sequence: int) -> str:
        return f"{self._folder}/{token}-{sequence}.jar.age"
