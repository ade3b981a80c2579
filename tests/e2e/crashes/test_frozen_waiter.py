"""A worker that is frozen while it waits in line may be given a lease, and lose it, before it wakes."""

import pytest

import profilelease
from profilelease.services.context import Fleet
from tests.support.product import stores
from tests.support.product.workers import Raised, decided, freeze, thaw
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")


def test_it_wakes_to_a_lost_lease_and_its_block_never_runs(worker, tmp_path):
    stores.add("shop-1")
    job = "with profilelease.acquire('shop-1', task='order-1', wait=None, ttl=1, grace=0): open(ran, 'w')"
    with Fleet() as fleet, profilelease.acquire("shop-1"):
        worker.do("os.environ['PROFILELEASE_HOME'] = home", home=str(fleet.home))
        worker.send("do", job, ran=str(tmp_path / "ran"))
        until(lambda: fleet.store.database.query("SELECT 1 FROM waiters"), "its place in line")
        freeze(worker.id)
    assert decided("shop-1").outcome == "available"
    until(lambda: not list(fleet.home.glob("run/*")), "its guard's end")
    thaw(worker.id)

    with pytest.raises(Raised, match=r"^LeaseLost: .*before it could be used"):
        worker.reply()
    assert not (tmp_path / "ran").exists()
