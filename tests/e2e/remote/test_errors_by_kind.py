"""A tool with nothing but a URL tells errors apart without reading them, and can end its task as failed."""

import pytest
from websockets.exceptions import InvalidStatus

from tests.support.product import stores
from tests.support.serving.servers import Tool


def status_of(url):
    """It is all that Puppeteer shows."""
    with pytest.raises(InvalidStatus) as raised, Tool(url):
        pass
    return raised.value.response.status_code


def code_of(tool, method, **params):
    return tool.send(f"ProfileLease.{method}", **params)["error"]["code"]


def test_busy_done_and_in_review_differ(server, name, token):
    def url(task):
        return server.connect_url(profile=name, task=f"{name}-{task}", token=token)

    with Tool(url("first")) as tool:
        assert status_of(url("second")) == 409
        tool.call("ProfileLease.beginStep", name="pay", sensitive=True)
        tool.call("ProfileLease.endStep", name="pay")
        assert code_of(tool, "beginStep", name="pay", sensitive=True) == 417
        assert code_of(tool, "fail", detial="") == code_of(tool, "rest") == 400
        assert tool.call("ProfileLease.finish")["done"]
    assert status_of(url("first")) == 412

    with Tool(url("second")) as tool:
        tool.call("ProfileLease.beginStep", name="pay", sensitive=True)
        ended = tool.call("ProfileLease.fail", detail="No button. " + "at a frame\n" * 500)
    assert (ended["done"], ended["outcome"]) == (False, "manual_review")
    assert status_of(url("second")) == 423


def test_a_task_that_fails_frees_its_profile_at_once(server, name, token):
    url = server.connect_url(profile=name, task=name, token=token, grace=1000)
    with Tool(url) as tool:
        ended = tool.call("ProfileLease.fail", detail="No button")
    assert (ended["done"], ended["outcome"]) == (False, "available")
    assert "No button" in str(stores.trail(name))
    with Tool(url) as tool:
        assert tool.call("ProfileLease.getLease")["attempt"] == 2
        assert code_of(tool, "loggedOut", reason="it shows the form") == 424
        tool.call("ProfileLease.fail")
    assert status_of(url) == 424
