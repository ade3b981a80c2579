"""The jar's real file, with the browser's side of the pipe played by the test."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import Mock

from profilelease.browsers.layout import OWN_FOLDER
from profilelease.guard.login.cookie_saver import CookieSaver
from profilelease.services.context import Fleet
from profilelease.storage.jar import SealedFiles

LOGIN = {"name": "sid", "value": "1", "domain": "shop.example", "path": "/", "expires": -1}


class Browser:
    def __init__(self):
        self.cookies, self.commands = [], 0

    async def call(self, method, params=None, **_):
        if method == "Storage.setCookies":
            self.cookies += params["cookies"]
        return {"cookies": list(self.cookies)}

    async def call_raw(self, method, **_):
        return json.dumps(await self.call(method)).encode()


def test_the_next_browser_of_a_lease_gets_what_the_last_one_had(tmp_path):
    async def launch(saver):
        browser, build = Browser(), SimpleNamespace(headless_shell=False)
        cookies = saver.for_browser(
            browser, build, ["chromium", f"--user-data-dir={tmp_path}", "--profile-directory=Default"]
        )
        await cookies.put_back()
        return browser, cookies

    async def two_launches(saver):
        first, cookies = await launch(saver)
        first.cookies.append(LOGIN)
        cookies.session_storage.set("https://shop.example", "token", "2")
        await cookies.save()
        return await launch(saver)

    (tmp_path / OWN_FOLDER).mkdir()
    with Fleet() as fleet:
        saver = CookieSaver(1, SealedFiles(tmp_path, fleet.key), Mock(), Mock(), snapshot_token=0)
        second, cookies = asyncio.run(two_launches(saver))

    assert [(each["name"], each["value"]) for each in second.cookies] == [("sid", "1")]
    assert cookies.session_storage.has("https://shop.example", "token")
