import subprocess
import sys

import pytest

from tests.support.needs import ROOT, need


@pytest.mark.parametrize(
    "scenario",
    [
        "a_full_disk_under_the_profile",
        "a_full_disk_under_the_storage",
        "a_mount_inside_the_profile",
        "an_upload_that_does_not_fit",
    ],
)
def test_nothing_is_lost_to(scenario, tmp_path):
    may_mount = [need("unshare"), "--map-root-user", "--mount"]
    command = [*may_mount, sys.executable, "-m", "tests.integration.storage.mounts", scenario, tmp_path]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert ran.returncode == 0, ran.stderr
