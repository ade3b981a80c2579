"""One worker, plain or leased: python job.py WORK URL PROFILE [DIRECTORY BROWSER].

It prints what WORK timed, and then when each of its own phases ended.
"""

import contextlib
import sys
import time

from playwright.sync_api import sync_playwright

laps = []


def lap():
    laps.append(time.monotonic())


def one_page(page, url):
    page.goto(f"{url}/account")
    print(time.monotonic(), flush=True)


def one_page_then_hang(page, url):
    one_page(page, url)
    time.sleep(120)


def busy(page, url):
    def download():
        with page.expect_download() as started:
            page.evaluate("location = '/download?mb=200'")
        started.value.path()
        started.value.delete()

    page.goto(f"{url}/resources?count=100")
    for work, times in [
        (lambda: page.goto(f"{url}/resources?count=100"), 5),
        (lambda: [page.evaluate("1 + 1") for _ in range(200)], 3),
        (download, 2),
    ]:
        began = time.perf_counter()
        for _ in range(times):
            work()
        print((time.perf_counter() - began) / times)


@contextlib.contextmanager
def launch_options(profile, directory=None, browser=None):
    if directory:
        yield {"user_data_dir": directory, "executable_path": browser}
    else:
        import profilelease

        with profilelease.acquire(profile, wait=60) as lease:
            yield lease.playwright_options


if __name__ == "__main__":
    work, url, *where = sys.argv[1:]
    lap()
    with launch_options(*where) as options:
        lap()
        with sync_playwright() as playwright:
            lap()
            context = playwright.chromium.launch_persistent_context(**options)
            lap()
            globals()[work](context.new_page(), url)
            lap()
            context.close()
            lap()
    lap()
    print(*laps)
