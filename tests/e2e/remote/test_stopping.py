"""A server that is told to stop. Two of them behind Caddy are in proof/test_serving.py."""

import pytest

import profilelease
from tests.proof.serving import jobs
from tests.support.product import stores
from tests.support.product.workers import decided
from tests.support.serving.servers import Server
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")


def stop(server):
    server.process.terminate()
    until(lambda: server.client().get("/readyz").status_code == 503, "the drain")


@BASIC
def test_a_running_task_is_finished_and_no_other_begins(new_profile, use, shop):
    name, other = new_profile(), new_profile()
    with Server("--drain", "200") as server:
        api = server.api(use(server.url, server.worker_token(name, other)))
        assert server.client().get("/readyz").json() == {"status": "ready"}
        jobs.log_in(name, shop.url)
        with profilelease.acquire(name, task="first") as lease, jobs.open_page(lease, shop.url) as page:
            page.post("/cart", "item=Hand grinder")
            stop(server)
            refused = api.post("/api/v1/leases", json={"profile": other, "wait": 100})
            assert (refused.status_code, refused.json()["error"]) == (503, "Busy")
            assert refused.headers["Retry-After"] == "1"
            assert server.client().get("/healthz").status_code == 200
            jobs.order(lease, page)
            with pytest.raises(profilelease.Busy, match="The server is stopping"):
                lease.next_task("second")
        assert server.process.wait(100) == 0
    assert jobs.problems(shop, [name], ["first"]) == []
    assert stores.profile(name).incident is None


def test_no_payment_begins_without_time_to_end_and_the_rest_is_ended(new_profile, use):
    late, idle = new_profile(), new_profile()
    with Server("--drain", "20") as server:
        api = server.api(use(server.url, server.worker_token(late, idle)))
        url, _ = (
            api.post("/api/v1/leases", json={"profile": name, "task": name, "ttl": 200}).json()["url"]
            for name in (late, idle)
        )
        stop(server)

        def refusal():
            steps.append(step := {"name": f"pay {len(steps)}"})
            answer = api.post(f"{url}/marks/beginStep", json=step | {"sensitive": True})
            return answer.json() if answer.is_error else not api.post(f"{url}/marks/endStep", json=step)

        steps = []
        assert "has not begun" in until(refusal, "a refusal")["message"]
        assert server.process.wait(100) == 0
    for name in (late, idle):
        assert decided(name).detail == "the server was stopped"
        assert decided(name).outcome in ("available", "resume_pending")
