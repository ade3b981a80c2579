"""No launcher changes the format of a profile's site storage, which would lose what is in it."""

import pytest

from tests.support.files.profiles import Pages, chromium
from tests.support.needs import need
from tests.support.product import stores

SQLITE = "--enable-features=IdbSqliteBackingStore,DomStorageSqlite"
LEVELDB = "--disable-features=IdbSqliteBackingStore,DomStorageSqlite"
NEW_IN_SQLITE = "--enable-features=IdbSqliteOnDiskRollout:stage/UseSqliteForNewStores"
KEPT = "async () => [localStorage.length, (await indexedDB.databases()).length]"


@pytest.mark.parametrize(
    ("made_with", "launched_with"),
    [([LEVELDB], SQLITE), ([SQLITE], LEVELDB), ([LEVELDB, NEW_IN_SQLITE], SQLITE)],
    ids=["leveldb", "sqlite", "both"],
)
def test_storage_outlasts_a_launcher_with_other_features(
    worker, shop, quick_browser, tmp_path, made_with, launched_with
):
    (
        tmp_path / "Default"
    ).mkdir()  # or SQLite may be opened before it is there, and localStorage stays in memory
    origins = []
    for flag in made_with:
        with Pages() as pages, chromium(tmp_path, flag, program=need("chromium-headless-shell")) as browser:
            browser.visit(pages, "/")
            browser.close()
        origins.append(pages.url)
    stores.add("p", directory=str(tmp_path))

    worker.acquire("p").launch(shop, args=[launched_with])
    worker.do("page.route('**', lambda route: route.fulfill(content_type='text/html', body=''))")
    for origin in origins:
        worker.do("page.goto(origin) and None", origin=origin)
        assert worker.evaluate(KEPT) == [3, 1]
