"""Speaking to an MCP server as an agent's host does."""

import contextlib
import json
import subprocess

from tests.support.clients.tools import started


def command_in(path):
    entry = json.loads(path.read_text())["mcpServers"]["shop-1"]
    return [entry["command"], *entry["args"]]


def let_npx_find(node_modules, folder, monkeypatch):
    (folder / "node_modules").symlink_to(node_modules)
    (folder / "package.json").write_text("{}")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))  # `mcp` runs it in a folder below that
    monkeypatch.setenv("npm_config_offline", "true")


def send(server, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def result(server, fails=False):
    while "id" not in (reply := json.loads(server.stdout.readline())):  # any stray output fails here
        pass
    assert reply["result"].get("isError", False) == fails, reply
    return json.dumps(reply["result"])


def use(server, tool, **arguments):
    send(server, id=1, method="tools/call", params={"name": tool, "arguments": arguments})


@contextlib.contextmanager
def greeted(command, name):
    with started(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        host = {"name": "test", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": host}
        send(server, id=0, method="initialize", params=hello)
        assert name in result(server)
        send(server, method="notifications/initialized")
        yield server
