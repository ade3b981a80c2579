"""One tool's CDP connection through the bridge. Only the messages about files are read."""

import asyncio
import contextlib
import json
import logging
import re
from pathlib import Path

from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed

from profilelease.cdp import frames
from profilelease.client.bridge.files import Files
from profilelease.client.bridge.resuming import ResumingConnection
from profilelease.protocol import transfers, wire
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.protocol.wire import Message

_ABOUT_FILES = re.compile("|".join(map(re.escape, transfers.NAMES_FILES + transfers.SETS_DOWNLOADS)).encode())
_DOWNLOAD_EVENT = b'{"method":"Browser.download'
_OWN_ID = 2**31 - 1  # no tool counts so far
_OWN_REPLY = b'{"id": %d,' % _OWN_ID

_log = logging.getLogger("profilelease")


class Launcher:
    """A launcher's connection through the shim, used as a tool's WebSocket is. Each message ends in a NUL."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def recv(self, *, decode: bool = False) -> bytes:
        try:
            return (await self._reader.readuntil(b"\0"))[:-1]
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            raise ConnectionClosed(None, None) from error

    async def send(self, message: bytes | str, *, text: bool = True) -> None:
        try:
            self._writer.write((message.encode() if isinstance(message, str) else message) + b"\0")
            await self._writer.drain()
        except OSError as error:
            raise ConnectionClosed(None, None) from error

    async def close(self, code: int, reason: str) -> None:
        self._writer.close()  # a pipe carries no reason


class BridgedConnection:
    """While no tool has said what is to become of downloads, they go to the user's folder, as a local browser's do."""

    def __init__(
        self,
        tool: Connection | Launcher,
        server: ResumingConnection,
        files: Files,
        peers: "list[BridgedConnection]",
    ) -> None:
        """`peers` are the lease's connections, oldest first. This one is among them while it runs."""
        self._tool, self._server, self._files, self._peers = tool, server, files, peers
        self._asked = False  # for downloads, or for none
        self._folder: Path | None = None  # where the tool last asked for downloads
        self._by_guid = False  # or under the names that sites suggest
        self._places: dict[str, tuple[Path | None, str]] = {}  # of the downloads under way
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        """Until either end has gone."""
        self._peers.append(self)
        try:
            if not self._anyone_asked():
                await self._server.send(
                    frames.call(_OWN_ID, "Browser.setDownloadBehavior", {"behavior": "allow"})
                )
            async with self._tasks:
                self._tasks.create_task(self._pass_calls())
                self._tasks.create_task(self._pass_replies())
        except* ConnectionClosed:
            pass
        finally:
            self._peers.remove(self)

    def _anyone_asked(self) -> bool:
        return any(peer._asked for peer in self._peers)

    async def _pass_calls(self) -> None:
        while True:
            message = await self._tool.recv(decode=False)
            try:
                # For either fault, the server would close the connection.
                frames.check_size(message)
                message.decode()
            except ValueError as error:
                await self._tool.send(frames.refusal_unread(message, str(error)), text=True)
                continue
            if not (call := _call_about_files(message)):
                await self._server.send(message)
                continue
            try:
                await self._prepare(call["method"], call["params"])
                await self._server.send(json.dumps(call).encode())
            except ProfileLeaseError as error:
                _log.warning(
                    "An upload failed: %s", error
                )  # Playwright hides it, and tries until its timeout
                why = f"{wire.error_name(error)}: {error}"
                await self._tool.send(frames.refusal(call.get("id"), call.get("sessionId"), why), text=True)

    async def _prepare(self, method: str, params: Message) -> None:
        if method in transfers.SETS_DOWNLOADS:
            self._asked = True
            if isinstance(folder := params.pop("downloadPath", None), str):
                self._folder, self._by_guid = Path(folder), params.get("behavior") == "allowAndName"
        elif isinstance(paths := (part := transfers.part_with_files(method, params)).get("files"), list):
            part["files"] = await asyncio.to_thread(self._files.upload, paths)

    async def _pass_replies(self) -> None:
        while True:
            message = await self._server.recv()
            if message.startswith(_OWN_REPLY):
                continue
            if not (message.startswith(_DOWNLOAD_EVENT) and self._takes(json.loads(message))):
                await self._tool.send(message, text=True)

    def _takes(self, event: Message) -> bool:
        """The tool hears that a download is complete only once the file is here, and of none if it did not ask."""
        params = event["params"]
        guid = params["guid"]
        if event["method"] == "Browser.downloadWillBegin":
            if self._folder:
                self._places[guid] = self._folder, guid if self._by_guid else params["suggestedFilename"]
            elif self._peers[0] is self and not self._anyone_asked():
                self._places[guid] = None, params["suggestedFilename"]
        elif params["state"] != "inProgress":
            place = self._places.pop(guid, None)
            if place and params["state"] == "completed":
                self._tasks.create_task(self._fetch(event, *place))
                return True
        return not self._asked

    async def _fetch(self, event: Message, folder: Path | None, name: str) -> None:
        params = event["params"]
        try:
            path = await asyncio.to_thread(self._files.download, params["guid"], folder, name)
            params["filePath"] = str(path)
        except (ProfileLeaseError, OSError) as error:
            _log.warning("A download could not be brought from the server: %s", error)
            params["state"] = "canceled"
        if folder:
            await self._tool.send(json.dumps(event))
        with contextlib.suppress(ProfileLeaseError):  # it goes with the lease at the latest
            await asyncio.to_thread(self._files.remove, params["guid"])


def _call_about_files(message: bytes) -> Message | None:
    if _ABOUT_FILES.search(message):
        with contextlib.suppress(ValueError, KeyError, TypeError):  # the server answers what is malformed
            call: Message = json.loads(message)
            if call["method"] in transfers.NAMES_FILES + transfers.SETS_DOWNLOADS:
                return call if isinstance(call["params"], dict) else None
    return None
