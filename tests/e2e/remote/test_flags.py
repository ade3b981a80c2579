"""A remote lease drops its launcher's flags, but none that says where traffic goes."""

import pytest

from tests.support.workers import Raised


def test_a_launch_that_maps_the_shop_to_another_is_refused(name, worker, shop):
    worker.acquire(name)
    with pytest.raises(Raised, match="would go to the real one"):
        worker.launch(shop, args=["--host-resolver-rules=MAP shop.test staging.test"])
