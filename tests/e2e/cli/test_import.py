"""`profilelease import`. The file's syntax is tested in tests/unit/core/parsers/test_profile_csv.py."""

import shutil
import subprocess
import sys

import pytest

from profilelease.core.parsers.profile_csv import MAX_PROFILES, parse_profiles
from profilelease.protocol.errors import InvalidInput
from profilelease.services.context import Fleet
from profilelease.services.profiles import csv_import
from profilelease.store import queries
from tests.support.needs import ROOT
from tests.support.network.proxies import http_proxy
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.tiers import BASIC
from tests.support.waiting import until


def load(text, folder):
    with Fleet() as fleet:
        return csv_import.import_rows(fleet, parse_profiles(text.encode()), str(folder))


def registered():
    with Fleet() as fleet:
        return {s.profile.name: s.profile for s in queries.all_profiles(fleet.store)}


@BASIC
def test_the_example_is_tried_then_imported_and_a_second_import_changes_nothing(tmp_path, home):
    file = shutil.copy(ROOT / "examples/files/profiles.csv", tmp_path)

    trial = cli("import", file, "--dry-run").stdout
    assert trial.endswith("Would add 3 profiles.\n")
    assert registered() == {}
    assert not (tmp_path / "browsers").exists()

    entries = report("import", file, cwd="/")
    assert [(e["row"], e["name"], e["new"], e["tags"], e["proxy_id"]) for e in entries] == [
        (2, "shop-1", True, ["buyers", "eu"], "http://ann@proxy.example:8080"),
        (3, "shop-2", True, ["buyers"], "http://bob@proxy.example:8080"),
        (4, "support", True, [], None),
    ]
    before = registered()
    assert before["support"].options.directory == str(tmp_path / "browsers/support")
    assert (tmp_path / "browsers/support").is_dir()

    assert cli("import", "profiles.csv", cwd=tmp_path).stdout == "Added 0 profiles. Already registered: 3.\n"
    assert registered() == before
    assert "change-me" not in trial + str(entries)
    assert not any(b"change-me" in path.read_bytes() for path in home.glob("store.db*"))


def test_an_imported_profile_uses_its_proxy_and_a_kill_in_a_step_goes_to_review(shop):
    worker = f"""
import os, profilelease
from playwright.sync_api import sync_playwright
with profilelease.acquire(tag="buyers", task="o-1") as lease, lease.step("pay", sensitive=True):
    client = sync_playwright().start().request.new_context(proxy={{"server": lease.proxy_url}})
    client.post("{shop.url}/checkout", form={{"ref": "o-1"}}, max_redirects=0)
    os.kill(os.getpid(), 9)
"""
    with http_proxy(username="ann", password="p@ss") as proxy:
        text = f"Tags;Name;Proxy\nbuyers;p;127.0.0.1:{proxy.port}:ann:p@ss\n"
        cli("import", "-", input=text)
        assert subprocess.run([sys.executable, "-c", worker], timeout=120).returncode == -9
        until(lambda: stores.profile("p").state == "manual_review")
        assert proxy.targets == [(shop.host, shop.port)]

    cli("import", "-", input=text)
    assert stores.profile("p").state == "manual_review"
    assert len(shop.orders(ref="o-1")) == 1


HEADER = "name,dir,proxy,account,tags,browser\n"
OLD = "old,old/dir,h.example:1:u:secret,ann,a;b,sh\n"


@BASIC
@pytest.mark.parametrize(
    ("row", "column", "cause"),
    [
        (OLD.replace("old/dir", "other"), "dir", "It differs"),
        (OLD.replace("secret", "secret-2"), "proxy", "It differs"),
        (OLD.replace("h.example:1:u:secret", ""), "proxy", "It differs"),
        (OLD.replace("ann", "bob"), "account", "It differs"),
        (OLD.replace("a;b", "a"), "tags", "It differs"),
        (OLD.replace(",sh", ",env"), "browser", "It differs"),
        ("x,,,ann", "account", "Profile 'old' has the same account"),
        ("x,old/dir", "dir", "Profile 'old' has the same directory"),
        ("x,old", "dir", "Profile 'old' has a directory inside this one"),
        ("x,old/dir/x", "dir", "Profile 'old' has a directory around this one"),
        ("x,./link/../new/dir", "dir", "Row 2 has the same directory"),
        ("x,link/dir", "dir", "Row 2 has the same directory"),
        ("x,new", "dir", "Row 2 has a directory inside this one"),
        ("x,new/dir/a/b", "dir", "Row 2 has a directory around this one"),
        ("x,file/dir", "dir", "is not a directory"),
        (f"x,{'long' * 100}", "dir", "path is too long"),
        (r"x,C:\Users\ann", "dir", "Windows path"),
        ("x,,,," + ";".join(map(str, range(33))), "tags", "32 tags"),
        ("x,,,,,bin/missing", "browser", "not an executable"),
    ],
    ids=lambda value: value[:30].strip(),
)
def test_one_bad_row_is_named_and_no_row_is_registered(row, column, cause, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("new")
    load(HEADER + OLD, tmp_path)
    before = registered()

    with pytest.raises(InvalidInput, match=f"^Row 3, column {column}: .*{cause}") as caught:
        load(f"{HEADER}new,new/dir\n{row}", tmp_path)

    assert "secret" not in str(caught.value)
    assert registered() == before
    assert not (tmp_path / "new").exists()


def test_a_longer_file_adds_only_its_new_rows_however_the_old_ones_are_spelt(tmp_path):
    load(HEADER + OLD, tmp_path)
    again = f"old,{tmp_path}/old/dir/,http://u:secret@H.example:1,ann,b;a,sh\n"

    entries = load(f"{HEADER}{again}new,old/dir-2\n", tmp_path)

    assert [(entry.name, entry.new) for entry in entries] == [("old", False), ("new", True)]


def test_ten_thousand_rows_with_directories_and_proxies(tmp_path):
    rows = "".join(f"p{n},dirs/{n},proxy.example:8080:u{n}:pw,a{n},pool,\n" for n in range(10_000))
    (tmp_path / "all.csv").write_text(HEADER + rows)

    assert cli("import", tmp_path / "all.csv").stdout == "Added 10,000 profiles.\n"

    with Fleet() as fleet:
        assert fleet.proxy(fleet.store.read("p9999").profile).username == "u9999"
        assert queries.free_in_pool(fleet.store, "pool", 3) == ["p0", "p1", "p2"]


def test_a_file_past_the_limit_is_refused(home):
    names = "\n".join(f"p{n}" for n in range(MAX_PROFILES + 1))
    assert "more than 50,000 profiles" in cli("import", "-", input=f"name\n{names}", code=2).stderr
    assert list(home.iterdir()) == []
