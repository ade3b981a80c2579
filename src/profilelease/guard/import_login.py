"""Starting a profile from an exported login.

The profile's own browser writes the files, so they are in its formats and only it decides what it refuses. It
has no way out to the network. The profile is registered last, so nobody can lease half a login.
"""

import asyncio
import json
import os
import shutil
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from profilelease.browsers import chromium
from profilelease.browsers.builds import Build
from profilelease.browsers.layout import FIRST_FOLDER, OWN_FOLDER, lock_path
from profilelease.core import cookies, hints
from profilelease.core.cookies import Cookie, Jar
from profilelease.core.parsers.cookie_files import CookieImport, Stored, abridged
from profilelease.core.profiles.copies import Marker
from profilelease.core.records import Identity, Profile
from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.cdp_pipe import CALL_TIMEOUT_S, CdpError, Pipe, attach
from profilelease.guard.login.cookie_saver import set_cookies
from profilelease.host.files import make_private_dir
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import BrowserUnavailable, Busy, InvalidInput
from profilelease.services import directory_marker
from profilelease.services.context import Fleet
from profilelease.services.leasing import prepare
from profilelease.services.profiles import registration
from profilelease.settings import Settings

T = TypeVar("T")

MAX_TRIES = 3
CLOSE_S = 30.0
LOCK_WAIT_S = 10.0  # the browser of a killed attempt closes by itself

# Returns the number of items stored. The browser may have turned http into https.
_STORE_ITEMS = """((origin, items) => location.origin !== origin ? 0 : items.filter(([name, value]) => {
    try { localStorage.setItem(name, value); return true } catch { return false }
}).length)"""

# Playwright encodes a value that JSON cannot hold. It has written collections both as {a: […]} and as ["a", …].
_DECODE = """
const bytes = text => Uint8Array.from(atob(text), letter => letter.charCodeAt(0))
const ARRAYS = {
    i8: Int8Array, ui8: Uint8Array, ui8c: Uint8ClampedArray, i16: Int16Array, ui16: Uint16Array, i32: Int32Array,
    ui32: Uint32Array, f32: Float32Array, f64: Float64Array, bi64: BigInt64Array, bui64: BigUint64Array,
}
const SIMPLE = {
    v: word => word === 'null' ? null : word === 'undefined' ? undefined : Number(word),
    d: text => new Date(text ?? NaN),
    bi: BigInt,
    r: ({p, f}) => new RegExp(p, f),
    e: ({n, m, s}) => Object.assign(new Error(m), {name: n, stack: s}),
    ta: ({b, k}) => new ARRAYS[k](bytes(b).buffer),
    ab: ({b}) => bytes(b).buffer,
}
const COLLECTIONS = {  // how to make one, how many parts an entry has, and how to add it
    a: [Array, 1, (array, item) => array.push(item)],
    s: [Set, 1, (set, item) => set.add(item)],
    m: [Map, 2, (map, key, value) => map.set(key, value)],
    o: [Object, 2, (object, key, value) => Object.defineProperty(object, key, {value, enumerable: true})],
}
const decode = (encoded, seen = []) => {
    if (encoded === null || typeof encoded !== 'object') return encoded
    const listed = Array.isArray(encoded)
    const tag = listed ? encoded[0] : Object.keys(encoded).find(key => key !== 'id')
    if (tag === 'ref') return seen[encoded.ref - 1]
    if (!(tag in COLLECTIONS)) return SIMPLE[tag](encoded[tag])
    const [Kind, width, add] = COLLECTIONS[tag], whole = new Kind()
    const parts = listed ? encoded.slice(1) : encoded[tag].flatMap(part => width === 2 ? [part.k, part.v] : [part])
    seen[(encoded.id ?? seen.length + 1) - 1] = whole
    for (let at = 0; at < parts.length; at += width)
        add(whole, ...parts.slice(at, at + width).map(part => decode(part, seen)))
    return whole
}
"""
# All in the one transaction that makes the database, so it is there whole or not at all.
_DATABASE = """
const part = (record, name) => name in record ? record[name] : decode(record[`${name}Encoded`])
await new Promise((done, failed) => {
    const opening = indexedDB.open(saved.name, saved.version)
    opening.onupgradeneeded = () => {
        for (const {name, keyPath, keyPathArray, autoIncrement, indexes, records} of saved.stores) {
            const store = opening.result.createObjectStore(name, {keyPath: keyPathArray ?? keyPath, autoIncrement})
            for (const index of indexes ?? []) store.createIndex(index.name, index.keyPathArray ?? index.keyPath, index)
            for (const record of records ?? []) store.add(part(record, 'value'), part(record, 'key'))
        }
        opening.onsuccess = () => done(opening.result.close())
    }
    opening.onerror = opening.onsuccess = failed  // without an upgrade, the file has named it twice
})
"""
_FILE = """
const names = saved.path.split('/'), last = saved.type === 'file' && names.pop()
let folder = await navigator.storage.getDirectory()
for (const name of names) folder = await folder.getDirectoryHandle(name, {create: true})
if (last) {
    const content = bytes(saved.base64)
    const file = await (await folder.getFileHandle(last, {create: true})).createWritable()
    await file.write(content)
    await file.close()
}
"""
_SCRIPTS = {"database": _DATABASE, "file": _FILE}


class Imported(NamedTuple):
    cookies: tuple[Cookie, ...]
    items: int  # of localStorage
    stored: Counter[str]  # by kind
    problems: list[str]  # what the browser refused


def add_with_login(fleet: Fleet, name: str, fields: dict[str, object], login: CookieImport) -> Imported:
    change = registration.addition(fleet, name, fields)
    profile, directory = change.profile, fleet.directory(change.profile)
    sealed_files = fleet.sealed_files(profile)
    _check_empty(profile, directory)
    build = prepare.choose_browser(fleet, profile)
    if build is None or build.family != "chromium":
        raise InvalidInput(
            f"--cookies needs a Chromium. Leave it out, and log in: {hints.command('open', name)}"
        )
    make_private_dir(directory)
    draft = directory / OWN_FOLDER / "import"
    with FileLock(lock_path(directory)) as lock:
        if not lock.acquire(LOCK_WAIT_S):
            raise Busy(f"Another process is using {directory}. Try again when it has ended.")
        _check_empty(profile, directory)
        imported = _draft(fleet.settings, build, draft, lock, login)
        sealed_files.save_jar(
            Jar(
                token=profile.token, sequence=0, at=time.time(), cookies=imported.cookies, folder=FIRST_FOLDER
            )
        )
        directory_marker.write_marker(directory, Marker(fleet.store_id, name, profile.token))
        for path in list(draft.iterdir()):
            path.rename(directory / path.name)
        draft.rmdir()
        change.set(key_store="basic")  # on macOS, the files would not show it
        change.set(identity=Identity())  # not that of a removed profile, whose login this is not
        registration.files_are_here(fleet, change)
        registration.register(fleet, [change])
    return imported


def _check_empty(profile: Profile, directory: Path) -> None:
    files = set(os.listdir(directory) if directory.is_dir() else ()) - {OWN_FOLDER, "lost+found"}
    if files or profile.snapshot:
        raise InvalidInput(
            f"--cookies starts a new profile, but {directory} already has files or snapshots, which may hold a "
            "login. Leave out --cookies to use them, or give an empty directory with --dir."
        )


def _draft(settings: Settings, build: Build, draft: Path, lock: FileLock, login: CookieImport) -> Imported:
    def in_browser(work: Callable[[Pipe], Awaitable[T]]) -> T:
        return asyncio.run(_run_browser(settings, build, draft, lock, work))

    try:
        for _ in range(MAX_TRIES):
            shutil.rmtree(draft, ignore_errors=True)  # a killed attempt's, or the last try's
            draft.mkdir(mode=0o700)
            imported = in_browser(partial(_import, login=login))
            if not (imported.cookies or imported.items or imported.stored):
                raise InvalidInput(
                    f"The file has no usable cookie. {imported.problems[0]} Export the login again."
                )
            # On a busy machine a page's last items can miss the close, and only another browser can tell.
            if not imported.items or in_browser(partial(_count_items, login=login)) == imported.items:
                return imported
        raise BrowserUnavailable("Nothing was imported: the browser did not keep localStorage. Try again.")
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise


async def _run_browser(
    settings: Settings, build: Build, draft: Path, lock: FileLock, work: Callable[[Pipe], Awaitable[T]]
) -> T:
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))  # its proxy: ours, and never listening
        port = dead_end.getsockname()[1]
        command = chromium.command_line(
            build,
            draft,
            http_port=port,
            websocket_port=port,
            unwatched_port=port,
            headless=True,
            launcher_args=[],
            key_store="basic",
            sandbox=settings.wants_sandbox,
        )
        pipe: Pipe = Pipe(
            lambda method, params: _answer_with_a_blank_page(pipe, method, params), lambda: None
        )
        running = BrowserProcess(pipe, command, os.environ, lock.fd, settings.home)
        running.begin()
        await running.connect()
        try:
            result = await work(running.pipe)
        except CdpError as error:
            raise BrowserUnavailable(f"Nothing was imported. {running.explain(error)}") from None
        finally:
            await running.end(CLOSE_S)
    if not running.exited.done() or running.exited.result():  # only a clean close writes localStorage
        raise BrowserUnavailable("Nothing was imported: the browser did not close cleanly. Try again.")
    return result


async def _open_page(pipe: Pipe) -> str:
    """Its session. Every site shows it a blank page."""
    await pipe.call("Fetch.enable")
    page = (await pipe.call("Target.createTarget", {"url": "about:blank"}))["targetId"]
    return await attach(pipe, page, CALL_TIMEOUT_S)


async def _count_items(pipe: Pipe, login: CookieImport) -> int:
    session, items = await _open_page(pipe), 0
    for origin in login.local_storage:
        await pipe.call("Page.navigate", {"url": f"{origin}/"}, session=session)
        script = f"location.origin === {json.dumps(origin)} ? localStorage.length : 0"
        reply = await pipe.call("Runtime.evaluate", {"expression": script}, session=session)
        items += reply["result"].get("value", 0)
    return items


async def _import(pipe: Pipe, login: CookieImport) -> Imported:
    session = await _open_page(pipe)
    held, problems = await _import_cookies(pipe, login)
    items, written = 0, Counter[str]()
    for origin in login.origins:
        await pipe.call("Page.navigate", {"url": f"{origin}/"}, session=session)
        wanted = login.local_storage.get(origin, {})
        script = f"{_STORE_ITEMS}({json.dumps(origin)}, {json.dumps(list(wanted.items()))})"
        reply = await pipe.call("Runtime.evaluate", {"expression": script}, session=session)
        items += (taken := reply["result"].get("value", 0))
        if taken < len(wanted):
            problems.append(
                f"The browser refused {len(wanted) - taken} of the {len(wanted)} localStorage items of {origin}."
            )
        for stored in login.stored.get(origin, ()):
            if await _write_stored(pipe, session, origin, stored):
                written[stored.kind] += 1
            else:
                problems.append(f"{stored.place} was left out: the browser refused it.")
    # The last page hands its items over as it is left.
    await pipe.call("Page.navigate", {"url": "about:blank"}, session=session)
    return Imported(held, items, written, abridged(problems))


async def _import_cookies(pipe: Pipe, login: CookieImport) -> tuple[tuple[Cookie, ...], list[str]]:
    # A later cookie replaces an earlier one, as it would in a browser.
    wanted = {cookies.key_of(c): (c, place) for c, place in zip(login.cookies, login.places, strict=True)}
    await set_cookies(pipe, [cookie for cookie, _ in wanted.values()])
    # Without an error, some are dropped and some are moved to another domain. Only reading them back tells.
    found = (await pipe.call("Storage.getCookies"))["cookies"]
    asked = {_essence(cookie) for cookie, _ in wanted.values()}
    await set_cookies(pipe, [cookies.expired(c) for c in found if _essence(c) not in asked])
    held = tuple(c for c in found if _essence(c) in asked)
    kept = set(map(_essence, held))
    problems = [
        f"{place} was left out: the browser refused it. It may be for a public suffix, or one too many."
        for c, place in wanted.values()
        if _essence(c) not in kept
    ]
    for cookie, place in zip(login.cookies, login.places, strict=True):
        later, its_place = wanted[cookies.key_of(cookie)]
        if later["value"] != cookie["value"]:
            problems.append(f"{place} was left out: {its_place.lower()} has the same name, host and path.")
    return held, problems


def _essence(cookie: Cookie) -> tuple[str, str, str]:
    """Without its path and partition, which the browser may spell another way."""
    return cookie["domain"], cookie["name"], cookie["value"]


def _answer_with_a_blank_page(pipe: Pipe, method: str, params: dict[str, Any]) -> None:
    if method == "Fetch.requestPaused":
        headers = [
            {"name": "Content-Type", "value": "text/html"},
            {"name": "Cache-Control", "value": "no-store"},
        ]
        answer = {"responseCode": 200, "responseHeaders": headers, "body": ""}
        pipe.notify("Fetch.fulfillRequest", {"requestId": params["requestId"], **answer})


async def _write_stored(pipe: Pipe, session: str, origin: str, stored: Stored) -> bool:
    """To IndexedDB or the origin's private files, from a page of that origin.

    Returns whether the browser took it. It may have turned http into https, which is another origin.
    """
    script = f"""(async (origin, saved) => {{
        if (location.origin !== origin) return false
        {_DECODE}{_SCRIPTS[stored.kind]}
        return true
    }})({json.dumps(origin)}, JSON.parse({json.dumps(stored.json)}))"""
    reply = await pipe.call("Runtime.evaluate", {"expression": script, "awaitPromise": True}, session=session)
    return reply["result"].get("value") is True
