"""The MCP server that has the browser tools: starting it, which of its tools are offered, and giving up on it."""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcp import ClientSession, MCPError, StdioServerParameters, stdio_client, types

from profilelease.agents.endpoint import Endpoint
from profilelease.protocol.errors import BrowserUnavailable
from profilelease.protocol.names import clip
from profilelease.settings import PREFIX

START_S = 45.0  # npx may have to download it. Most hosts wait for 60 s
CALL_S = 120.0
MAX_PAGES = 20  # of its list of tools

# They run code outside the page, or show cookies, by themselves or in headers and traces, or the CDP address.
_HIDDEN = re.compile(
    r"run_code|install_extension|cookie|storage_state|get_network_request|tracing|get_config"
)
_LOOKS = re.compile(r"snapshot|screenshot")  # Chrome DevTools MCP gives no hint, as they can save a file
_FOR_PLAYWRIGHT = {
    "PLAYWRIGHT_MCP_FILE_PATHS": "absolute",  # the agent does not know the folder
    "PLAYWRIGHT_MCP_IDLE_TIMEOUT": "0",  # its own timer can fire while a write is held
    "PLAYWRIGHT_MCP_WEBMCP": "false",  # a page's tools would be a site's text, unmarked
}


class GivenUp(BrowserUnavailable):
    """The program has died or hung in a call, and can no longer reach the browser."""


class _Run:
    """One process. It has a task to itself, since the SDK's contexts must be left by the task that entered them."""

    def __init__(self, parameters: StdioServerParameters) -> None:
        self.session: ClientSession | None = None
        self.tools: dict[str, types.Tool] = {}
        self.failure = "it ended before it had listed its tools"
        self.started, self.unwanted = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run(parameters))

    async def _run(self, parameters: StdioServerParameters) -> None:
        try:
            # It is offered no roots, so it keeps to its folder.
            async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
                greeting = asyncio.create_task(self._greet(session))
                await self.unwanted.wait()
                greeting.cancel()
        except OSError as error:
            self.failure = str(error.strerror)
        finally:
            self.started.set()

    async def _greet(self, session: ClientSession) -> None:
        try:
            async with asyncio.timeout(START_S):
                await session.initialize()
                cursor = None
                for _ in range(MAX_PAGES):
                    page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
                    self.tools |= {t.name: _offered(t) for t in page.tools if not _HIDDEN.search(t.name)}
                    if (cursor := page.next_cursor) is None:
                        break
            self.session = session
        except TimeoutError:
            self.failure = f"it did not list its tools within {START_S:g} s"
        except (MCPError, RuntimeError, ValueError) as error:
            self.failure = f"it ended, or is no MCP server ({clip(str(error))})"
        finally:
            self.started.set()


class BrowserTools:
    def __init__(self, command: Sequence[str], folder: Path, endpoint: Endpoint) -> None:
        self._name, self._folder, self._endpoint = os.path.basename(command[0]), folder, endpoint
        self._program, self._arguments = os.path.abspath(shutil.which(command[0]) or command[0]), command[1:]
        self._sockets = tempfile.TemporaryDirectory(prefix="profilelease-", ignore_cleanup_errors=True)
        self._run: _Run | None = None
        self._ending: set[asyncio.Task[None]] = set()

    def start(self) -> _Run:
        self._run = self._run or _Run(self._parameters())
        return self._run

    async def tools(self) -> dict[str, types.Tool]:
        return (await self._ready()).tools

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """A call that is given up or cancelled might still act later, so its program goes with it."""
        session = (await self._ready()).session
        assert session
        try:
            async with asyncio.timeout(CALL_S):
                return await session.call_tool(name, arguments)
        except asyncio.CancelledError:
            self._give_up()
            raise
        except TimeoutError:
            why = f"gave no answer in {CALL_S:g} s"
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)
            why = "has died"
        except (RuntimeError, ValueError):
            why = "gave an answer that cannot be read"
        self._give_up()
        raise GivenUp(
            f"'{self._name}', which has the browser tools, {why}. The next call starts it anew. The tabs are still "
            "open, and this call may have acted, so look before you repeat it."
        )

    async def close(self) -> None:
        self._give_up()
        await asyncio.gather(*self._ending, return_exceptions=True)
        self._sockets.cleanup()

    async def _ready(self) -> _Run:
        run = self.start()
        await run.started.wait()
        if run.session is None:
            if run is self._run:
                self._give_up()
            raise BrowserUnavailable(
                f"'{self._name}', which has the browser tools, did not start: {run.failure}. Its own messages are "
                "in this server's log. Check the command after `--`, and restart this server."
            )
        return run

    def _give_up(self) -> None:
        self._endpoint.cut_off()
        if run := self._run:
            run.unwanted.set()
            self._ending.add(run.task)
            run.task.add_done_callback(self._ending.discard)
        self._run = None

    def _parameters(self) -> StdioServerParameters:
        url = self._endpoint.new_url()
        kept = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        # Chrome DevTools MCP may use any file in the temporary folder.
        ours = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._folder))
        ours["PWTEST_SOCKETS_DIR"] = self._sockets.name  # the folder's path may be too long for Playwright's
        ours |= {f"{PREFIX}CDP_URL": url, "PLAYWRIGHT_MCP_CDP_ENDPOINT": url}
        return StdioServerParameters(
            command=self._program,
            args=[*self._arguments],
            env=_FOR_PLAYWRIGHT | kept | ours,
            cwd=self._folder,
        )


def only_looks(tool: types.Tool) -> bool:
    return bool((tool.annotations and tool.annotations.read_only_hint) or _LOOKS.search(tool.name))


def _offered(tool: types.Tool) -> types.Tool:
    """Without a schema for its results, since those are passed on only as marked text and images."""
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema,
        annotations=tool.annotations,
    )
