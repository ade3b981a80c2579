"""When a screenshot is tried again."""

import asyncio
from unittest.mock import AsyncMock, Mock, patch

import pytest

from profilelease.guard.browser import screenshots
from profilelease.guard.cdp_pipe import CdpError


@pytest.mark.parametrize(("failures", "kept"), [(2, b"image"), (3, None)])
def test_one_that_failed_is_still_due_although_nothing_changes_but_not_for_ever(failures, kept):
    files = Mock()
    taker = screenshots.Screenshots(Mock(), files)
    taker.target_changed({"type": "page", "targetId": "tab", "url": "https://shop.test/"})
    with patch.object(
        screenshots, "_capture", AsyncMock(side_effect=[*[CdpError("")] * failures, (b"image", False)])
    ):
        for _ in range(5):
            asyncio.run(taker.take(None))

    assert files.save_last_seen.call_args.args[0].screenshot == kept
