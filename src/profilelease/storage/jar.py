"""The sealed cookie jar that a guard leaves in the profile."""

import time
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from profilelease.browsers import layout
from profilelease.browsers.layout import OWN_FOLDER
from profilelease.core import cookies
from profilelease.core.cookies import CookieKey, Jar, Stored
from profilelease.host.files import write_atomically
from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.storage.crypto import Key

JAR_FORMAT = 1


class SealedFiles:
    """Writers hold the directory's kernel lock."""

    def __init__(self, directory: Path, key: Key) -> None:
        self.directory = directory
        self._key = key
        self._jar = directory / OWN_FOLDER / "jar.age"

    def open_jar(self, sealed: bytes) -> Jar:
        jar = msgspec.json.decode(self._key.open(sealed), type=Jar)
        if jar.format > JAR_FORMAT:
            raise InvalidInput("It was written by a newer profilelease. Upgrade this one.")
        return jar

    def seal(self, record: Jar) -> bytes:
        return self._key.seal(msgspec.json.encode(record))

    def jar(self) -> Jar | None:
        try:
            return self.open_jar(self._jar.read_bytes())
        except FileNotFoundError:
            return None
        except (InvalidInput, msgspec.DecodeError) as error:
            raise InvalidInput(
                f"The cookie jar {self._jar} cannot be read. {error} Failing that, rename the file. That loses "
                "session cookies and any set just before a crash, so you may have to log in again."
            ) from error

    def save_jar(self, jar: Jar) -> bytes:
        sealed = self.seal(jar)
        try:
            write_atomically(self._jar, sealed)
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot write {self._jar}: {error.strerror}. Fix that, then try again."
            ) from error
        return sealed

    def begin_restoring(self, folder: str) -> Jar | None:
        """Before a launch on `folder`: its jar, holding the other folders'. None if nothing was ever saved."""
        if (jar := self.jar()) is None:
            return None
        by_folder = {part.folder: part for part in self._reconciled(jar)}
        own = by_folder.pop(folder, None)
        if own is None:  # all that a folder has at its first launch is newer than any jar
            stored = self._stored_cookies(folder)[1]
            own = Jar(token=0, sequence=0, at=0, cookies=(), leave=frozenset(stored), folder=folder)
        own = replace(
            own, token=jar.token, sequence=jar.sequence, restoring=True, others=tuple(by_folder.values())
        )
        self.save_jar(own)
        return own

    def reconcile(self) -> None:
        """Before a snapshot, which keeps no file times: record in the jar what they tell."""
        if (jar := self.jar()) and (parts := self._reconciled(jar)) != cookies.parts(jar):
            self.save_jar(replace(parts[0], others=tuple(parts[1:])))

    def adopt(self, jar: Jar | None = None) -> None:
        """After a restore: the files look new, but `jar` (by default their own) is at least as recent."""
        if jar and (jar.local_storage or jar.indexed_db) and jar != self.jar():
            jar = replace(jar, local_storage_due=True)
        if jar := jar or self.jar():
            now = time.time()
            self.save_jar(replace(jar, at=now, others=tuple(replace(part, at=now) for part in jar.others)))

    def _reconciled(self, jar: Jar) -> list[Jar]:
        if jar.folder is None:
            folders = layout.last_used_folder(self.directory), *layout.profile_folders(self.directory)
            on_disk = {path.name: self._stored_cookies(path.name)[1] for path in folders}
            jar = _upgraded(jar, on_disk)
        return [
            cookies.reconciled(part, *self._stored_cookies(str(part.folder))) for part in cookies.parts(jar)
        ]

    def _stored_cookies(self, folder: str) -> tuple[float | None, dict[CookieKey, Stored]]:
        from profilelease.browsers.cookie_db import stored_cookies

        return stored_cookies(self.directory / folder)


def _upgraded(jar: Jar, on_disk: Mapping[str, Mapping[CookieKey, Stored]]) -> Jar:
    """A jar of the first release names no folder, and does not tell a site's two partitions apart.

    A cookie's exact expiry shows whose it is, even with two accounts on one site. A tie goes to the first folder.
    """

    def matches(folder: str) -> int:
        found = ((cookie, on_disk[folder].get(cookies.key_of(cookie))) for cookie in jar.cookies)
        return sum(abs(c.get("expires", -1) - stored.expires_at) < 0.001 for c, stored in found if stored)

    same_site = {(*key[:3], cookies.partition(key[3], cross_site=False)) for key in jar.leave}
    folder = max(on_disk, key=matches) if len(on_disk) > 1 else next(iter(on_disk))
    return replace(jar, folder=folder, leave=jar.leave | same_site)
