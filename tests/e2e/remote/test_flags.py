"""A remote lease drops its launcher's flags, but none that the task depends on."""

import pytest

from tests.support.product.workers import Raised


def test_a_launch_with_a_flag_that_matters_is_refused(name, worker, shop):
    worker.acquire(name)
    with pytest.raises(Raised, match="would go to the real one"):
        worker.launch(shop, args=["--host-resolver-rules=MAP shop.test staging.test"])
    for flag in ("--load-extension=/wallet", "--profile-directory=Profile 1", "--user-agent=Mine/1"):
        with pytest.raises(Raised, match="only the server's flags"):
            worker.launch(shop, args=[flag])
