"""Many tasks in one browser on a server."""

import pytest

import profilelease
from tests.support.network.scripts import post
from tests.support.product.workers import decided, kill
from tests.support.waiting import until

PAY = "lease.step('pay', sensitive=True)"


def test_a_remote_worker_s_crash_concerns_only_its_present_task(name, worker, shop, open_page):
    worker.acquire(name, task=f"{name}-1", grace=1)
    open_page(worker)
    worker.enter(PAY)
    worker.evaluate(post("/checkout"))
    worker.leave()
    worker.do("lease.next_task(task)", task=f"{name}-2")
    worker.enter(PAY)
    worker.evaluate(post("/checkout"))
    kill(worker.id)

    incident = decided(name)
    assert (incident.task, incident.outcome, len(shop.orders())) == (f"{name}-2", "manual_review", 2)
    with pytest.raises(profilelease.AlreadyDone), profilelease.acquire(name, task=f"{name}-1"):
        pass


def test_nothing_is_told_of_a_task_outside_the_token_s_scope(server, new_profile, use):
    mine, theirs = new_profile(), new_profile()
    with profilelease.acquire(theirs, task=f"after-{mine}") as lease:
        lease.checkpoint("private", "a secret")
    use(server.url, server.worker_token(mine))
    with profilelease.acquire(mine, task=mine) as lease:
        with pytest.raises(profilelease.InvalidInput, match="another profile") as refused:
            lease.next_task(f"after-{mine}")
        assert lease.task is None
    told = f"{refused.value} {vars(refused.value)}"
    assert theirs not in told
    assert "secret" not in told


def test_files_travel_while_the_task_changes(server, name, token, worker, shop, open_page):
    """The bridge fetches and removes downloads in the background."""
    worker.acquire(name, task=name)
    open_page(worker)
    api, marks = server.api(token), worker.do("lease._control") + "/marks"
    with shop.holding("POST", "/echo") as write:
        worker.evaluate(f"void {post('/echo')}")
        assert write.arrived.wait(60)
        worker.send("do", "lease.next_task(None)")
        refused = {
            "url": f"{marks}/resolve",
            "json": {"went_through": True},
        }  # at any time, as there is no doubt
        until(lambda: "nextTask was under way" in api.post(**refused).text, "the change to begin")
        assert api.post(f"{marks}/removeFile", json={"file": "any"}).json() == {}
    worker.reply()
