"""The manual keeps up with the code."""

import re
from pathlib import Path

import pytest

from scripts import tables
from tests.support.product.surface import command_line

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/profilelease"
BESIDE_CODE = ["benchmarks/README.md", "tests/proof/README.md", "tests/proof/apps/README.md"]
PAGES = [*sorted(ROOT.glob("*.md")), *tables.MANUAL, *(ROOT / page for page in BESIDE_CODE)]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_the_tables_are_the_rules_in_core():
    manual = "".join(page.read_text() for page in tables.PAGES)
    assert all(table in manual for table in tables.tables().values()), "run: python scripts/tables.py"


def test_every_command_and_flag_is_in_the_reference():
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/reference/cli.md").read_text()))
    assert {word for entry in command_line() for word in entry.split()} - words == set()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Each link within the project, as (file, anchor)."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [
        (file.name, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)
    ] == []


@each_page
def test_the_paths_that_a_page_names_exist(page):
    """A path is a word that starts at a folder of the project or of the package. A bare name may be anywhere."""
    tops = {path.name: root for root in (PACKAGE, ROOT) for path in root.glob("[a-z]*/")}
    text = re.sub(r"(?ms)^```csv.*?^```", "", page.read_text())  # its paths are a user's
    words = set(re.findall(r"(?<![\w/.-])[\w-]+/(?:[\w@./-]*[\w/])?", text))
    paths = [tops[top] / word for word in words if (top := word.partition("/")[0]) in tops]
    assert sorted(str(path.relative_to(ROOT)) for path in paths if not path.exists()) == []
    files = {path.name for top, root in tops.items() for path in (root / top).rglob("*.py")}
    assert set(re.findall(r"`(\w+\.py)`", prose(page))) - files == set()


def test_the_architecture_names_every_package():
    page = (ROOT / "ARCHITECTURE.md").read_text()
    packages = [*PACKAGE.glob("*/__init__.py"), *PACKAGE.glob("services/*/__init__.py")]
    assert [path for path in packages if f"`{path.parent.relative_to(PACKAGE)}/`" not in page] == []


def test_the_readme_lists_every_page():
    assert set(tables.PAGES) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_the_pages_that_code_and_messages_name_exist():
    files = [
        file for top in ("src", "examples", "tests", "benchmarks") for file in ROOT.glob(f"{top}/**/*.py")
    ]
    text = "".join(file.read_text() for file in [*files, ROOT / "Dockerfile"])
    named = {(ROOT / path, anchor) for path, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", text)}
    assert named
    assert [file for file, _ in named if not file.exists()] == []
    assert [(file, anchor) for file, anchor in named if anchor and anchor not in anchors(file)] == []
