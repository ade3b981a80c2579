"""An agent's host: the MCP SDK's own client, on a `profilelease mcp` that it starts."""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from tests.support.needs import need, need_node_package

# Browser tools that need only Python and Chromium, and can be made to fail.
SMALL_TOOLS = ("--", sys.executable, "-I", str(Path(__file__).with_name("small_mcp.py")))


def surroundings(me):
    """Of the small tools' process."""
    return json.loads(me.call("surroundings").page.splitlines()[1])


def playwright_mcp(click_s=60):
    """The same program that npx would start, a second sooner."""
    program = need_node_package("@playwright/mcp") / "cli.js"
    return ("--", need("node"), str(program), "--timeout-action", str(click_s * 1000))


class Result:
    """`notes` is what profilelease said, and `page` what the browser tools did."""

    def __init__(self, result):
        texts = [each.text for each in result.content if each.type == "text"]
        self.notes = texts.pop(0) if texts and texts[0].startswith("profilelease:") else ""
        self.page, self.failed, self.content = "".join(texts), result.is_error, result.content

    def __repr__(self):
        return f"{self.notes}\n{self.page[:3000]}"


class Agent:
    def __init__(self, portal, client, pid):
        self._portal, self._client, self.pid = portal, client, pid

    def tools(self):
        return {tool.name for tool in self._portal.call(self._client.list_tools).tools}

    def begin(self, tool, **arguments):
        """The future of its result. Cancelling that cancels the call."""

        async def call():
            return Result(await self._client.call_tool(tool, arguments))

        return self._portal.start_task_soon(call)

    def call(self, tool, *, fails=False, **arguments):
        """`fails=None` takes either."""
        result = self.begin(tool, **arguments).result(150)
        assert fails in (None, result.failed), result
        return result


@contextlib.contextmanager
def host_of(*command):
    """The block's end closes the server's stdin."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.NamedTemporaryFile("r") as pid, start_blocking_portal() as portal:
        arguments = ["-c", 'echo $$ > "$0"; exec "$@"', pid.name, *map(str, command)]
        server = StdioServerParameters(command="sh", args=arguments, env=os.environ | {"PATH": path})
        connection = portal.wrap_async_context_manager(Client(server))
        client = connection.__enter__()
        try:
            yield Agent(portal, client, int(pid.read()))
        finally:
            connection.__exit__(None, None, None)  # or a test's failure would be buried in exception groups


def agent(*arguments):
    return host_of("profilelease", "mcp", *arguments)
