import pytest

from tests.support.network.site import Site
from tests.support.product.commands import cli
from tests.support.product.consoles import Told
from tests.support.product.workers import Raised


def test_a_tokens_list_binds_its_worker(server, new_profile, use, worker, shop, open_page):
    name = new_profile()
    token = cli("token", "create", name, "--role", "worker", "--profile", name, "--site", "127.0.0.1")
    use(server.url, token.stdout.strip())
    with pytest.raises(Raised, match=r"InvalidInput.*public suffix"):
        worker.acquire(name, sites=["com"])
    with Site(host="127.0.0.3") as other:
        open_page(worker.acquire(name, sites=["127.0.0.1", "127.0.0.3"]))
        told = Told(worker)
        worker.evaluate(f"fetch('{other.url}/echo', {{method: 'POST'}}).catch(() => 0)")
        told.wait_for("To allow it, the token needs --site 127.0.0.3.")
        with pytest.raises(
            Raised, match="Reading all cookies is refused"
        ):  # its own client would avoid the gate
            worker.do("context.request.post(url)", url=f"{other.url}/echo")
    assert other.requests == []
