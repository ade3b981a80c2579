"""The tools in examples/tools/. Most are too heavy for the suite, so only `make tools` installs and runs them."""

from tests.support.needs import ROOT, need_installed

# Each example, and its environment: a file in examples/tools/pins/, or None for the tests' own.
ENVIRONMENTS = {
    "selenium_launcher.py": None,
    "seleniumbase_worker.py": "seleniumbase",
    "undetected_chromedriver_worker.py": "drivers",
    "nodriver_worker.py": "drivers",
    "zendriver_worker.py": "drivers",
    "drissionpage_worker.py": "drivers",
    "patchright_worker.py": "drivers",
    "crawlee_worker.py": "crawlers",
    "scrapy_worker.py": "crawlers",
    "pytest_playwright_worker.py": "crawlers",
    "agent_browser_worker.sh": "node",
}


def need_environment(name):
    return need_installed(ROOT / ".tools/tools" / name, f"The tools' environment {name!r}", "tools")
