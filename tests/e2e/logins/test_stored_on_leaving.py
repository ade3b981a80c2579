"""A page holds its token in memory, and stores it only as it is left."""

import pytest

from tests.support.clients.tools import add

EVENTS = ["beforeunload", "visibilitychange", "pagehide"]
APP = f"""<script>
const cookies = Object.fromEntries(document.cookie.split('; ').map(pair => pair.split('=')))
const atStart = [localStorage, sessionStorage, cookies].flatMap(place => {EVENTS}.map(event => place[event]))
for (const event of {EVENTS}) addEventListener(event, () => {{
    localStorage[event] = sessionStorage[event] = token
    document.cookie = `${{event}}=${{token}}`
}})
</script>"""


@pytest.mark.parametrize("browser", ["chromium-headless-shell", "chromium"])
def test_the_next_lease_has_it_whatever_the_worker_closes(browser, worker, shop):
    add(browser=browser)
    shop.serve("/app", APP)
    found = []
    for token, ending in [
        ("one", "pass"),
        ("two", "context.close()"),
        ("three", "page.close()"),
        ("four", "pass"),
    ]:
        worker.acquire("shop-1", wait=60).launch(shop).do("page.goto('/app')")
        found.append(set(worker.evaluate(f"token = '{token}'; atStart")))
        worker.do(ending)
        worker.finish()

    assert found == [{None}, {"one"}, {"two"}, {"three"}]
