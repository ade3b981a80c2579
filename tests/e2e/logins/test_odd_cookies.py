"""Cookies that CDP does not simply carry."""

from pathlib import Path

import apsw
import pytest

from tests.e2e.logins.leases import ENDS, hand_over, lease, warnings
from tests.support.network.cookie_sites import CREDENTIALLESS
from tests.support.product import stores
from tests.support.product.commands import report

LASTING = b"; Max-Age=86400"
PARTITIONED = b"; Secure; SameSite=None; Partitioned"


@pytest.mark.parametrize("end", ENDS)
def test_odd_bytes_in_a_lasting_cookie_stop_no_launch(crew, sites, quick_browser, end):
    worker = lease(crew, sites)
    sites.set(worker, b"n=1" + LASTING, b"n\xe9=2" + LASTING, b"n=3; Path=/\xe9" + LASTING)
    worker = hand_over(crew, sites, worker, end)
    assert sites.header(worker) == b"n=1; n\xe9=2"

    sites.set(worker, b"n\xe9=; Max-Age=0")
    worker = hand_over(crew, sites, worker, end)
    assert sites.header(worker) == b"n=1"
    worker.finish()
    assert report("doctor", stores.profile("p").directory)["verdict"] == "free"


def test_odd_bytes_in_a_session_cookie_come_back_until_it_is_deleted(crew, sites):
    worker = lease(crew, sites)
    sites.set(worker, b"a=1", b"id=x\xe9yz", b"z=1" + LASTING)
    worker.do("lease.checkpoint('first')")
    sites.set(worker, b"id=x\xe8yz")  # CDP shows no change
    worker = hand_over(crew, sites, worker, "kill")
    assert sites.header(worker) == b"a=1; z=1; id=x\xe8yz"

    worker.do("page.close()")
    worker = hand_over(crew, sites, worker, "clean")
    assert sites.header(worker) == b"a=1; z=1; id=x\xe8yz"

    sites.set(worker, b"id=; Max-Age=0")
    assert sites.header(hand_over(crew, sites, worker, "kill")) == b"a=1; z=1"


def test_the_shell_says_what_it_cannot_keep_and_sends_no_part_of_it(crew, sites, quick_browser):
    worker = lease(crew, sites)
    sites.set(worker, b"id=x\xe9yz", b"a=1")
    assert sites.header(hand_over(crew, sites, worker, "clean")) == b"a=1"
    [warning] = warnings("cookies_not_carried")
    assert "pin a full Chromium" in warning


def test_cookies_with_one_name_keep_their_order_and_partitions(crew, sites, quick_browser):
    worker = lease(crew, sites)
    sites.set(worker, b"id=host", b"id=domain; Domain=shop.test" + LASTING, b"p=top" + PARTITIONED)
    sites.set(worker, b"p=nested" + PARTITIONED, place="nested")
    worker = hand_over(crew, sites, worker, "clean")
    assert (sites.header(worker), sites.header(worker, "nested")) == (
        b"id=host; id=domain; p=top",
        b"p=nested",
    )


def test_a_cookie_keeps_the_scheme_and_port_that_set_it(crew, sites, quick_browser):
    worker = lease(crew, sites)
    for place in ("plain", "port", "top"):
        sites.set(worker, b"%b=1" % place.encode(), place=place)
    worker = hand_over(crew, sites, worker, "clean")
    cookies = worker.do("context.new_cdp_session(page).send('Network.getAllCookies')['cookies']")
    assert {cookie["name"]: (cookie["sourceScheme"], cookie["sourcePort"]) for cookie in cookies} == {
        "plain": ("NonSecure", 80),
        "port": ("Secure", 8443),
        "top": ("Secure", 443),
    }


def test_a_credentialless_frames_cookie_does_not_replace_the_accounts(crew, sites, quick_browser):
    worker = lease(crew, sites)
    sites.set(worker, b"id=account; Secure; SameSite=None")
    sites.set(worker, b"id=guest; Secure; SameSite=None", place=CREDENTIALLESS)
    assert len(worker.do("context.cookies()")) == 2
    assert sites.header(hand_over(crew, sites, worker, "clean")) == b"id=account"


def test_doctor_finds_a_cookie_file_that_a_launch_could_not_read(crew, sites, quick_browser):
    worker = lease(crew, sites)
    sites.set(worker, b"n=1" + LASTING)
    worker.finish()
    directory = stores.profile("p").directory
    connection = apsw.Connection(str(Path(directory, "Default/Cookies")))
    connection.execute("ALTER TABLE cookies RENAME creation_utc TO other")
    connection.close()
    assert [finding["code"] for finding in report("doctor", directory, code=None)["findings"]] == [
        "unreadable"
    ]
