"""A request that could be read in two ways is refused, and takes or ends no lease."""

import pytest
from websockets.exceptions import InvalidStatus

from tests.support.product import stores
from tests.support.serving.servers import Tool

LEASES = "/api/v1/leases"


def refusal(url):
    with pytest.raises(InvalidStatus, match="400") as raised, Tool(url):
        pass
    return raised.value.response.body.decode()


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ("read_only", "as in read_only=true"),
        ("read_only=", "as in read_only=true"),
        ("task=", "'task' with no value"),
        ("approve", "'approve' with no value"),
        ("key=", "'key' with no value"),
        ("read_only=true&read_only=false", "'read_only' twice"),
        ("task=a&task=b", "'task' twice"),
        ("task=undefined", "not set"),
        ("task=None", "not set"),
        ("task=a?read_only=true", "'?read_only' inside a value"),
        ("task=a;read_only", "';read_only' inside a value"),
        ("task=caf%E9", "not UTF-8"),
    ],
)
def test_connect(server, name, token, more, told):
    assert told in refusal(f"{server.connect_url(profile=name, token=token)}&{more}")
    assert stores.profile(name).token == 0


def test_parameters_where_none_are_read(server, name, token):
    api, task = server.api(token), {"profile": name, "task": f"{name}?read_only=1;wait"}
    assert api.post(f"{LEASES}?read_only=true", json=task).status_code == 400
    with Tool(server.connect_url(**task, token=token)) as tool:
        lease = tool.call("ProfileLease.getLease")
        assert "takes no parameters" in refusal(f"{lease['cdp_url']}?read_only=true")
        assert tool.call("ProfileLease.finish", ok=False).startswith("InvalidInput")
        for url, body in (
            (f"{lease['url']}/marks/beginStep?sensitive=true", {"name": "pay"}),
            (f"{lease['url']}/done", {"ok": False}),
            (f"{lease['url']}/done?ok=false", {}),
            (f"{LEASES}/done", task | {"cause": "task_failed"}),
        ):
            assert api.post(url, json=body).status_code == 400, url
        assert stores.profile(name).task.status == "open"
        assert tool.call("ProfileLease.finish")["done"]
    assert lease["task"] == task["task"]
