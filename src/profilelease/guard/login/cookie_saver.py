"""Keeping the cookie jar: put back before the first request, and saved whenever it changes."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from profilelease.browsers import chromium, startup_pages
from profilelease.browsers.builds import Build
from profilelease.core import cookies
from profilelease.core.cookies import Cookie, Jar, Row
from profilelease.core.leasing import leases
from profilelease.guard.cdp_pipe import CALL_TIMEOUT_S, CdpError, Pipe, Refused, attach, decode
from profilelease.guard.lifetime import spawn
from profilelease.guard.login import scratch_page
from profilelease.guard.login.cookie_list import READ_TIMEOUT_S, UNUSED_HOST, CookieList
from profilelease.guard.login.scratch_page import ScratchPage
from profilelease.guard.login.storage_copies import (
    IndexedDbCopies,
    LocalChanges,
    SessionStorage,
    StorageChanges,
)
from profilelease.guard.store_writer import StoreWriter, Warnings
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import ProfileLeaseError, StoreUnavailable
from profilelease.storage.jar import SealedFiles

IDLE_S = 0.6  # scripts set cookies without any traffic; the promise is one second
AFTER_TRAFFIC_S = 0.02
MIN_GAP_S = 0.15
MAX_NAMED = 20

_REFUSED = "The browser refused some cookies of the last lease, so a site may ask for a new login."
_STORAGE_REFUSED = (
    "The localStorage of a lost host could not all be put back, so a site may ask for a new login."
)
_ROWS_REFUSED = (
    "Cookies with bytes that are not UTF-8 could not be put back, so a site may ask for a new login."
)
_GARBLED_IN_SHELL = (
    "A session cookie has bytes that are not UTF-8, which the headless shell cannot hand over, so the next "
    "lease will lack it. To keep it, pin a full Chromium with `profilelease set NAME --browser PATH`."
)
_GARBLED_DROPPED = (
    "Chromium dropped a session cookie when its last tab closed. It has bytes that are not UTF-8, so it cannot "
    "be put back in this browser. Keep one tab open."
)

FLUSH_TIMEOUT_S = 5.0
# Clearing the cookies of an origin that has none makes Chromium write all the others to disk.
_FLUSH = {"origin": f"https://{UNUSED_HOST}", "storageTypes": "cookies"}

STORE_ALONE_S = 0.25  # before the snapshot storage is tried too
UNSHARED_S = 0.5  # before traffic waits
RETRY_S = 1.0


class CookieSaver:
    """One for the whole lease. It stores the jars that its browsers give it, one after another."""

    def __init__(
        self,
        token: int,
        sealed_files: SealedFiles,
        warnings: Warnings,
        uploader: "CookieUploader",
        *,
        snapshot_token: int | None = None,
    ) -> None:
        """Only a roaming profile has a `snapshot_token`: that of its last snapshot, or 0."""
        self.failure: str | None = None  # set while the jar on disk is behind the browser
        self.warnings, self.turn, self.traffic = warnings, asyncio.Lock(), asyncio.Event()
        self._token, self._sealed_files, self._snapshot_token = token, sealed_files, snapshot_token
        self._uploader, self._sequence = uploader, 0
        self._changes: StorageChanges | None = None  # found at the first launch

    def for_browser(self, pipe: Pipe, build: Build, command: list[str]) -> "BrowserCookies":
        """Before it starts, while its files still show what happened to them."""
        folder = chromium.folder_of(command)
        found = self._sealed_files.begin_restoring(folder.name)
        jar = found or Jar(token=0, sequence=0, at=0, cookies=(), folder=folder.name)
        if self._snapshot_token is not None and self._changes is None:
            is_news = jar.local_storage_due or jar.token > self._snapshot_token
            self._changes = StorageChanges(
                LocalChanges(jar.local_storage, whole=jar.local_storage_whole) if is_news else LocalChanges(),
                IndexedDbCopies(folder, jar.indexed_db if is_news else {}),
            )
        if self._changes and jar.local_storage_due:
            try:
                self._changes.indexed_db.put_back()
            except OSError as error:
                raise StoreUnavailable(
                    f"Cannot put IndexedDB back in {folder}: {error.strerror}. Fix that, then try again."
                ) from error
        return BrowserCookies(self, pipe, build, folder, jar, self._changes, is_first=found is None)

    async def store(self, jar: Jar, at: float) -> Jar:
        """On return it is on this host's disk."""
        self._sequence += 1
        jar = replace(jar, token=self._token, sequence=self._sequence, at=at)
        sealed = await asyncio.to_thread(self._sealed_files.save_jar, jar)
        self._uploader.send(self._sequence, sealed, whole=jar.local_storage_whole)
        return jar

    def note_failure(self, error: StoreUnavailable) -> None:
        # As the incident's reason it reaches the worker, which may be another machine's.
        why = str(error).replace(f"{self._sealed_files.directory}/", "")
        self.failure = f"the newest cookies were not saved: {why}"

    async def shared(self) -> None:
        """Wait until other hosts could have the latest jar too."""
        await self._uploader.stored()


class _Span(NamedTuple):
    ended_s: float
    took_s: float


class BrowserCookies:
    """One for each browser. It puts the jar back, and follows what becomes of it."""

    def __init__(
        self,
        saver: CookieSaver,
        pipe: Pipe,
        build: Build,
        folder: Path,
        jar: Jar,
        changes: StorageChanges | None,
        *,
        is_first: bool,
    ) -> None:
        """`is_first`: no jar was ever saved, so the empty one stands for whatever the folder has."""
        from profilelease.browsers.cookie_db import keep_session_cookies, put_rows

        self.session_storage, self.changes = SessionStorage(jar.session_storage), changes
        self._saver, self._warnings, self._pipe, self._jar = saver, saver.warnings, pipe, jar
        self._is_first, self._in_shell = is_first, build.headless_shell
        self._list, self._rows = CookieList(pipe, saver.traffic), CookieRows(folder, jar.rows)
        self._last_save = _Span(-math.inf, 0)
        self._context: object = None  # the profile's own, once the browser has named it
        self._seen: bytes | None = None  # the browser's list of cookies, when the jar was last up to date
        self._listed: list[Cookie] = []
        self._mended = False  # the last tab has closed, and the session cookies were put back
        # The shell would never update or delete the row of a session cookie.
        rows = {
            site: [row for row in rows if row.lasting or not self._in_shell]
            for site, rows in jar.rows.items()
        }
        self._rows_are_back = put_rows(folder, rows, jar.leave)
        if is_first and startup_pages.restores_its_session(folder):  # no jar has what that setting kept
            keep_session_cookies(folder)

    async def put_back(self) -> None:
        self._context = await _default_context(self._pipe, CALL_TIMEOUT_S)
        if self._is_first:
            return
        present = (await self._pipe.call("Storage.getCookies"))["cookies"]
        if refused := await _arrange(self._pipe, present, cookies.wanted(self._jar, present)):
            named = [f"{c['name']} of {c['domain']}" for c in refused[:MAX_NAMED]]
            await self._warnings.give("cookies_refused", _REFUSED, cookies=named)
        if not self._rows_are_back:
            await self._warnings.give("cookies_not_carried", _ROWS_REFUSED)

    async def put_back_local_storage(self, scratch: ScratchPage) -> None:
        due = self.changes.local.scripts() if self.changes and self._jar.local_storage_due else {}
        if due and (failed := await scratch.run_on_origins(due)):
            await self._warnings.give("storage_not_carried", _STORAGE_REFUSED, origins=failed[:MAX_NAMED])

    async def follow(self) -> None:
        while True:
            last = self._last_save
            # Reading thousands of cookies is slow, and must not take over a core.
            gap_s = min(max(MIN_GAP_S, 5 * last.took_s), IDLE_S)
            await asyncio.sleep(max(last.ended_s + gap_s - time.monotonic(), 0))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(last.ended_s + IDLE_S - time.monotonic(), 0)):
                    await self._saver.traffic.wait()
                await asyncio.sleep(AFTER_TRAFFIC_S)
            if self._last_save is last:  # or a mark has saved them meanwhile
                with contextlib.suppress(CdpError, StoreUnavailable):
                    await asyncio.shield(spawn(self._save(self._list.read_unless_settled)))

    async def save(self) -> None:
        """On return the jar is on this host's disk."""
        await asyncio.shield(spawn(self._save(self._list.read)))

    async def save_early(self) -> None:
        """Ahead of a save that is about to come, which then finds the jar written. Not if reading twice costs more."""
        if not self._list.is_long:
            await self.try_to_save()

    async def try_to_save(self) -> None:
        """If that fails, the next mark or the end of the lease reports it."""
        with contextlib.suppress(CdpError, StoreUnavailable):
            await self.save()

    async def _save(self, read: Callable[[], Awaitable[bytes]]) -> None:
        async with self._saver.turn:
            at, began_s = time.time(), time.monotonic()
            try:
                await self._save_if_changed(await read(), at)
            finally:
                self._last_save = _Span(now_s := time.monotonic(), now_s - began_s)

    async def _save_if_changed(self, seen: bytes, at: float) -> None:
        if self.changes:
            await asyncio.to_thread(self.changes.indexed_db.copy)
        # A garbled cookie can change without the list showing it.
        if seen == self._seen and not self._rows.sites and self._with_storage(self._jar) == self._jar:
            return
        try:
            jar = await self._read(decode(seen)["cookies"])
            if jar != self._jar or self._seen is None:
                jar = await self._saver.store(jar, at)
        except StoreUnavailable as error:
            self._saver.note_failure(error)
            self._seen = None
            raise
        self._saver.failure, self._seen, self._jar = None, seen, jar

    async def _read(self, listed: list[Cookie]) -> Jar:
        # CDP lists the cookies of whichever is in front.
        if await _default_context(self._pipe, READ_TIMEOUT_S) != self._context:
            raise StoreUnavailable(
                f"The browser has switched from {self._jar.folder!r} to another of its profiles. Switch back."
            )
        listed = await self._undo_closing([c for c in listed if cookies.is_the_accounts(c)])
        garbled = [c for c in listed if cookies.is_garbled(c)]
        if self._in_shell:  # it writes no session cookie to disk
            self._warn_of(filter(cookies.is_session, garbled), _GARBLED_IN_SHELL)
        rows = await self._rows.read(self._pipe, garbled)
        jar = replace(
            self._jar, cookies=cookies.carried(listed), rows=rows, leave=frozenset(), restoring=False
        )
        return self._with_storage(jar)

    def _with_storage(self, jar: Jar) -> Jar:
        changes = self.changes
        return replace(
            jar,
            session_storage=self.session_storage.text(),
            local_storage=changes.local.text if changes else "",
            indexed_db=changes.indexed_db.files if changes else {},
            local_storage_whole=not changes or (changes.local.whole and changes.indexed_db.whole),
            local_storage_due=False,
        )

    async def _undo_closing(self, now: list[Cookie]) -> list[Cookie]:
        """Chromium drops all session cookies when the profile's last tab closes. Put them back.

        Until a tab opens, the jar keeps their old places. The browser's lasting cookies are not moved to match,
        since a late answer may be replacing one.
        """
        present = {cookies.key_of(c): c for c in now}
        lost = [c for c in self._listed if cookies.is_session(c) and cookies.key_of(c) not in present]
        self._mended = bool(lost or self._mended) and not await own_tabs(self._pipe)
        if self._mended:
            self._warn_of(filter(cookies.is_garbled, lost), _GARBLED_DROPPED)
            await set_cookies(self._pipe, [cookies.settable(c) for c in cookies.carried(lost)])
            present |= {cookies.key_of(c): c for c in cookies.carried(lost)}
            known = [present.pop(cookies.key_of(c), None) for c in self._listed]
            now = [*filter(None, known), *present.values()]
        self._listed = now
        return now

    def _warn_of(self, garbled: Iterable[Cookie], text: str) -> None:
        if domains := sorted({cookie["domain"] for cookie in garbled}):
            spawn(self._warnings.give("cookies_not_carried", text, domains=domains[:MAX_NAMED]))


async def _default_context(pipe: Pipe, timeout_s: float) -> object:
    contexts = await pipe.call("Target.getBrowserContexts", timeout_s=timeout_s)
    return contexts.get("defaultBrowserContextId")


async def _arrange(pipe: Pipe, present: list[Cookie], goal: Iterable[Cookie]) -> list[Cookie]:
    """Make the browser hold `goal`, in that order. Returns those that it refuses."""
    to_delete, to_set = cookies.changes(present, goal)
    # One that only has to move is deleted only if the browser will take it back.
    moving = {repr(c) for c in to_delete} & {repr(c) for c in to_set}
    fixed = await set_cookies(pipe, [c for c in to_set if repr(c) in moving])
    batch = [cookies.expired(c) for c in to_delete if c not in fixed] + [c for c in to_set if c not in fixed]
    return await set_cookies(pipe, batch)


async def set_cookies(pipe: Pipe, batch: list[Cookie]) -> list[Cookie]:
    """Returns those that the browser refuses. One bad cookie fails its whole batch, so batches are halved."""
    try:
        if batch:
            await pipe.call("Storage.setCookies", {"cookies": batch})
    except Refused:
        half = len(batch) // 2
        return (
            await set_cookies(pipe, batch[:half]) + await set_cookies(pipe, batch[half:]) if half else batch
        )
    return []


class CookieRows:
    """Reads the running browser's own database, for the cookies that CDP garbles.

    A site's rows are taken all together, since their times of creation give the cookies' order.
    """

    def __init__(self, folder: Path, rows: dict[str, tuple[Row, ...]]) -> None:
        self.sites: set[str] = set()  # those that have had a garbled cookie since the launch
        self._folder, self._rows = folder, rows
        self._session: str | None = None

    async def read(self, pipe: Pipe, garbled: list[Cookie]) -> dict[str, tuple[Row, ...]]:
        """With no tab open Chromium has dropped its session cookies, so the last rows stand."""
        self.sites |= {cookies.site_of(cookie["domain"]) for cookie in garbled}
        if not self.sites:
            self._rows = {}
        elif await self._flush(pipe):
            from profilelease.browsers.cookie_db import read_rows

            self._rows = await asyncio.to_thread(read_rows, self._folder, frozenset(self.sites))
        return self._rows

    async def _flush(self, pipe: Pipe) -> bool:
        """Only a tab's session can ask for it."""
        if self._session:
            with contextlib.suppress(CdpError):  # the tab has closed
                return await self._ask(pipe)
        self._session = None
        if not (tabs := await own_tabs(pipe)):
            return False
        self._session = await attach(pipe, tabs[0], CALL_TIMEOUT_S)
        return await self._ask(pipe)

    async def _ask(self, pipe: Pipe) -> bool:
        await pipe.call(
            "Storage.clearDataForOrigin", _FLUSH, session=self._session, timeout_s=FLUSH_TIMEOUT_S
        )
        return True


async def own_tabs(pipe: Pipe) -> list[str]:
    """The ids of the tabs that have the profile's cookies."""
    private = (await pipe.call("Target.getBrowserContexts"))["browserContextIds"]
    targets = (await pipe.call("Target.getTargets"))["targetInfos"]
    pages = [t for t in targets if t["type"] == "page" and t["url"] != scratch_page.URL]
    return [t["targetId"] for t in pages if t.get("browserContextId") not in private]


class _SealedJar(NamedTuple):
    sequence: int
    sealed: bytes
    whole: bool = True  # has it all the changes to localStorage?


class CookieUploader:
    """Gets a roaming profile's jar off this host, which may be lost at any moment.

    The jar goes to the store. A host that is cut off from the store may still reach a site until its deadline, and
    be given a new cookie; so a jar that the store does not take at once goes to the snapshot storage as well.
    While neither has it, traffic waits: each further cookie would put the next owner further behind.
    """

    def __init__(
        self,
        store_writer: StoreWriter,
        put_spare_jar: Callable[[int, bytes], None] | None,
        on_upload: Callable[[], None],
    ) -> None:
        """A profile that does not roam has no `put_spare_jar`, and nothing of it is uploaded."""
        self._store_writer, self._put_spare_jar, self._on_upload = store_writer, put_spare_jar, on_upload
        self._latest = _SealedJar(0, b"")
        self._delivered = 0  # the highest sequence that either place has
        self._waiting_since_s = math.inf
        self._storing: asyncio.Task[None] | None = None
        self._sparing: asyncio.Task[None] | None = None

    @property
    def behind(self) -> bool:
        return uptime_s() > self._waiting_since_s + UNSHARED_S

    def send(self, sequence: int, sealed: bytes, *, whole: bool = True) -> None:
        if self._put_spare_jar is None:
            return
        self._latest = _SealedJar(sequence, sealed, whole)
        self._waiting_since_s = min(self._waiting_since_s, uptime_s())
        if self._storing is None or self._storing.done():
            self._storing = spawn(self._to_the_store())
        if self._sparing is None or self._sparing.done():
            self._sparing = spawn(self._to_snapshot_storage(self._put_spare_jar))

    async def stored(self) -> None:
        """Wait until the store has the latest jar."""
        if self._storing:
            await asyncio.shield(self._storing)

    async def _to_the_store(self) -> None:
        jar = None
        while jar is not self._latest:
            jar = self._latest
            await self._store_writer.commit(leases.save_jar, jar.sealed, jar.whole)
            self._arrived(jar)

    async def _to_snapshot_storage(self, put: Callable[[int, bytes], None]) -> None:
        """Ends with the guard at the latest."""
        while self._delivered < self._latest.sequence:
            if (left_s := self._waiting_since_s + STORE_ALONE_S - uptime_s()) > 0:
                await asyncio.sleep(left_s)
                continue
            jar = self._latest
            with contextlib.suppress(ProfileLeaseError):
                await asyncio.to_thread(put, jar.sequence, jar.sealed)
                self._arrived(jar)
                continue
            await asyncio.sleep(RETRY_S)

    def _arrived(self, jar: _SealedJar) -> None:
        if jar.sequence > self._delivered:
            self._delivered = jar.sequence
            self._waiting_since_s = math.inf if jar is self._latest else uptime_s()
            self._on_upload()
