"""An outsider's browser: it shows only the web's pages, and has no files but its uploads and downloads.

Downloads are set on the guard's own session. Set on a client's, they would fall back to the user's
Downloads folder as soon as that client left.
"""

import base64
import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from profilelease.core.outsiders import is_web_page
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.writes.paused_request import refuse
from profilelease.host import transfer_files
from profilelease.host.transfer_files import blaming_the_disk
from profilelease.protocol import calls, transfers
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError

MAX_NAME_BYTES = 255
RESERVE_BYTES = 512 << 20  # left free for the store and the profiles, or a fifth of a small disk

Listener = Callable[[str, dict[str, Any]], None]


@dataclass
class _File:
    path: Path
    size_bytes: int = 0
    complete: bool = True


class Transfers:
    """The client knows each file by a name that says nothing of this host. All go with the guard's folder."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.downloads = folder / "downloads"
        self._folder, self._warn = folder, warn
        self._uploaded: dict[str, _File] = {}
        self._downloaded: dict[str, _File] = {}  # by the browser's guid

    async def upload(self, call: calls.Upload) -> calls.Uploaded:
        with blaming_the_disk():
            name = self._begin_upload(call.name or "") if call.file is None else call.file
        with self._removing_on_failure(name):
            path = self.path_of_upload(name)
            try:
                data = base64.b64decode(call.data, validate=True)
            except ValueError:
                raise InvalidInput("An upload's `data` must be text in base64.") from None
            self._count(name, len(data))
            transfer_files.append(str(path), data)
        return calls.Uploaded(name)

    async def make_room(self, call: calls.MakeRoom) -> calls.Place:
        with self._removing_on_failure(call.file):
            path, size_bytes = self.path_of_upload(call.file), self._uploaded[call.file].size_bytes
            with blaming_the_disk():
                whole = path.stat().st_size == size_bytes
            if not (whole and 0 <= call.offset <= size_bytes):
                raise InvalidInput("A part of that upload is missing. Send the file again.")
            self._count(call.file, max(call.offset + call.size_bytes - size_bytes, 0))
        return calls.Place(str(path), size_bytes)

    def _count(self, name: str, new_bytes: int) -> None:
        if not self._has_room(new_bytes):
            raise InvalidInput(_over_the_bounds())
        with blaming_the_disk():
            if not self._leaves_reserve(new_bytes):
                raise OSError(errno.ENOSPC, "its disk is too full")
        self._uploaded[name].size_bytes += new_bytes

    @contextlib.contextmanager
    def _removing_on_failure(self, name: str) -> Iterator[None]:
        """An upload that cannot be completed takes no room from the next."""
        try:
            yield
        except ProfileLeaseError:
            self._drop_upload(name)
            raise

    async def find_download(self, call: calls.FindDownload | calls.Download) -> calls.Place:
        found = self._downloaded.get(call.file)
        if not (found and found.complete):
            raise InvalidInput("No such download has completed. Give the guid of Browser.downloadProgress.")
        if not 0 <= call.offset <= found.size_bytes:
            raise InvalidInput(f"`offset` must be a whole number from 0 to {found.size_bytes}.")
        with blaming_the_disk():
            return calls.Place(str(found.path), found.path.stat().st_size)

    async def download(self, call: calls.Download) -> calls.Chunk:
        place = await self.find_download(call)
        data = transfer_files.read(place.path, call.offset, transfers.CHUNK_BYTES)
        return calls.Chunk(base64.b64encode(data).decode(), eof=len(data) < transfers.CHUNK_BYTES)

    async def remove(self, call: calls.RemoveFile) -> None:
        self._drop_upload(name := call.file)
        if name in self._downloaded and self._downloaded[name].complete:
            with blaming_the_disk():
                self.drop_download(name)

    def _drop_upload(self, name: str) -> None:
        if upload := self._uploaded.pop(name, None):
            with blaming_the_disk():
                upload.path.unlink(missing_ok=True)
                upload.path.parent.rmdir()

    def path_of_upload(self, name: object) -> Path:
        if not isinstance(name, str) or name not in self._uploaded:
            raise InvalidInput(
                "A remote lease cannot name the server's files. Connect to the lease's cdp_url from acquire() "
                "or run, which sends yours, or send one with ProfileLease.upload and give the name it returns."
            )
        return self._uploaded[name].path

    def name_of_upload(self, path: str) -> str:
        return next((name for name, file in self._uploaded.items() if str(file.path) == path), "")

    def admits_download(self, guid: str, size_bytes: int, *, complete: bool) -> bool:
        """Count what the browser has written of it. False if the lease is now over its bounds."""
        self._downloaded[guid] = _File(self.downloads / guid, size_bytes, complete)
        if not self._has_room(0):
            why = _over_the_bounds()
        elif not self._leaves_reserve(0):
            why = "The server's disk is too full. Tell its operator."
        else:
            return True
        self._warn(f"A download was cancelled. {why}")  # CDP has no word for the reason
        return False

    def drop_download(self, guid: str) -> None:
        if file := self._downloaded.pop(guid, None):
            file.path.unlink(missing_ok=True)

    def _has_room(self, new_bytes: int) -> bool:
        files = [*self._uploaded.values(), *self._downloaded.values()]
        size_bytes = sum(file.size_bytes for file in files) + new_bytes
        return size_bytes <= transfers.MAX_BYTES and len(files) <= transfers.MAX_FILES

    def _leaves_reserve(self, new_bytes: int) -> bool:
        disk = shutil.disk_usage(self._folder)
        return disk.free - new_bytes >= min(RESERVE_BYTES, disk.total // 5)

    def _begin_upload(self, name: str) -> str:
        """The site sees the file's name, so each has a folder of its own."""
        plain = name not in ("", ".", "..") and not {"/", "\0"} & set(name)
        encoded = name.encode(errors="replace")
        if not plain or len(encoded) > MAX_NAME_BYTES:
            raise InvalidInput(f"An upload needs a `name` of up to {MAX_NAME_BYTES} bytes, with no folder.")
        given = f"{transfers.UPLOAD_PREFIX}{os.urandom(8).hex()}/{encoded.decode()}"
        path = self._folder / given.removeprefix("/")
        path.parent.mkdir(parents=True)
        path.touch()
        self._uploaded[given] = _File(path)
        return given


def _over_the_bounds() -> str:
    return (
        f"A lease keeps at most {transfers.MAX_FILES} files and {transfers.MAX_BYTES >> 20} MB on the "
        "server. Free some with ProfileLease.removeFile, or take a new lease."
    )


def without_openers(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """For a link such as `mailto:`, Chromium starts one of these programs, with what the page wrote."""
    if not (programs := folder / "programs").exists():
        programs.mkdir()
        for name in ("xdg-email", "xdg-open"):
            (programs / name).symlink_to("/bin/false")
    return {**environment, "PATH": f"{programs}{os.pathsep}{environment.get('PATH', os.defpath)}"}


class Confinement:
    """One for each browser."""

    def __init__(self, pipe: Pipe, transfers: Transfers) -> None:
        self.transfers = transfers
        self.barred: set[str] = set()  # the targets that have been anywhere but on the web
        self.download_listeners: set[Listener] = set()
        self._pipe = pipe
        self._default_context: str | None = None
        self._contexts: set[str | None] = set()  # whose downloads have been set; None is the profile's own

    async def start(self) -> None:
        """After targets are discovered, and before any client is let in."""
        await self.set_downloads(None, allow=False)

    async def set_downloads(self, context: str | None, *, allow: bool) -> None:
        context = None if context == self._default_context else context
        await self._pipe.call("Browser.setDownloadBehavior", self._behavior(context, allow))
        self._contexts.add(context)

    def before_new_tab(self, context: str | None) -> None:
        """A new context has not inherited the refusal of downloads."""
        if context not in (self._default_context, *self._contexts):
            self._pipe.notify("Browser.setDownloadBehavior", self._behavior(context, allow=False))

    def bars(self, info: dict[str, Any]) -> bool:
        """Call this with all that the browser says of a target."""
        if info["targetId"] not in self.barred and not is_web_page(info["url"]):
            self.barred.add(info["targetId"])
            if info["type"] == "page":
                self._pipe.notify("Target.closeTarget", {"targetId": info["targetId"]})
        return info["targetId"] in self.barred

    def takes(self, method: str, params: dict[str, Any]) -> bool:
        """Is this event of the guard's own session dealt with?"""
        if method in ("Target.targetCreated", "Target.targetInfoChanged"):
            self._default_context = self._default_context or params["targetInfo"].get("browserContextId")
            self.bars(params["targetInfo"])
        if method == "Fetch.requestPaused" and params["request"]["url"].startswith("file:"):
            refuse(self._pipe, params["requestId"])
            return True
        if method in ("Browser.downloadWillBegin", "Browser.downloadProgress"):
            self._download_event(method, params)
            return True
        return False

    def _download_event(self, method: str, params: dict[str, Any]) -> None:
        guid, complete = params["guid"], params.get("state") == "completed"
        params.pop("filePath", None)
        if params.get("state") == "canceled":
            self.transfers.drop_download(guid)
        elif self.transfers.admits_download(guid, int(params.get("receivedBytes", 0)), complete=complete):
            pass
        elif complete:
            self.transfers.drop_download(guid)
            params["state"] = "canceled"
        else:
            for context in self._contexts:  # the event does not say which it is in
                self._pipe.notify("Browser.cancelDownload", {"guid": guid, **_in(context)})
        for listener in list(self.download_listeners):
            listener(method, params)

    def _behavior(self, context: str | None, allow: bool) -> dict[str, Any]:
        return {
            "behavior": "allowAndName" if allow else "deny",  # named by its guid, and never by the site
            "downloadPath": str(self.transfers.downloads),
            "eventsEnabled": True,
            **_in(context),
        }


def _in(context: str | None) -> dict[str, str]:
    return {} if context is None else {"browserContextId": context}
