from playwright.sync_api import sync_playwright

from tests.support.needs import need

WRITE = """async () => {
    document.cookie = "login=kept; max-age=86400";
    localStorage.cart = "3 items";
    await (await caches.open("site")).put("/saved", new Response("offline page"));
}"""
READ = "async () => [document.cookie, localStorage.cart, await (await caches.match('/saved')).text()]"


def visit(directory, script):
    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(directory, executable_path=need("chromium"))
        context.route("**", lambda route: route.fulfill(content_type="text/html", body="<p>shop"))
        page = context.new_page()
        page.goto("https://shop.test/")
        answer = page.evaluate(script)
        context.close()
    return answer


def test_chromium_finds_its_sites_state_in_a_restored_copy(snapshots, tmp_path):
    visit(tmp_path / "a", WRITE)
    snapshots.restore(snapshots.take(tmp_path / "a", parent=None).id, tmp_path / "b")
    assert (tmp_path / "a/Default/Cache").exists()
    assert not (tmp_path / "b/Default/Cache").exists()
    assert visit(tmp_path / "b", READ) == ["login=kept", "3 items", "offline page"]
