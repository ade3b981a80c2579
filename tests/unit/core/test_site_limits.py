import pytest

from profilelease import InvalidInput
from profilelease.core.site_limits import MAX_HOSTS, Limit, Need, checked, covers, cure, fewest, lacking


@pytest.mark.parametrize(
    ("listed", "host", "covered"),
    [
        ("shop.example", "shop.example", True),
        ("Shop.Example.", "api.eu.shop.example", True),
        ("shop.example", "shop.example.", True),
        ("shop.example", "evilshop.example", False),
        ("shop.example", "shop.example.evil.test", False),
        ("www.shop.example", "shop.example", False),
        ("shop.example", "", False),
        ("localhost", "app.localhost", True),
        ("ann.github.io", "bob.github.io", False),
        ("127.0.0.1", "127.0.0.10", False),
        ("127.0.0.1", "a.127.0.0.1", False),
        ("[0:0::1]", "::1", True),
        ("::ffff:127.0.0.1", "::ffff:7f00:1", True),
    ],
)
def test_a_host_covers_itself_and_its_subdomains(listed, host, covered):
    assert covers(checked([listed]), host) is covered


@pytest.mark.parametrize(
    ("texts", "advice"),
    [
        (
            ["https://a.example/", "*.a.example", ".a.example", "a.example:80", "a.example/*"],
            "subdomains: a.example$",
        ),
        (["127.0.0.1:8000"], "subdomains: 127.0.0.1$"),
        (["", "*", "*.com", "shop.*", "a..b", "a b", "a,", "[", "a.example\0", "a" * 64], "Give a name"),
        (["127.1", "0x7f.0.0.0x1", "fe80::1%eth0"], "could never match"),
        (["bücher.example", "\u212aaffee.example"], "xn--"),
        (["com", "COM.", "co.uk", "github.io", "any.ck", "xn--55qx5d.cn"], "public suffix"),
        ([",".join(["a.example"] * (MAX_HOSTS + 1))], "may have"),
    ],
)
def test_what_could_never_match_or_is_anybodys_is_refused(texts, advice):
    for text in texts:
        with pytest.raises(InvalidInput, match=advice):
            checked([text])


def test_a_lease_gets_what_all_its_lists_allow():
    limits = [
        Limit("profile", ("shop.example", "pay.example"), ("cdn.example",)),
        Limit("lease", ("www.shop.example", "mail.example", "cdn.example")),
    ]

    def allowed(need):
        hosts = ("www.shop.example", "pay.example", "mail.example", "cdn.example")
        return [host for host in hosts if not lacking(limits, host, need)]

    assert allowed(Need.ACT) == ["www.shop.example"]
    assert allowed(Need.LOAD) == ["www.shop.example", "pay.example", "cdn.example"]
    assert cure(limits, "x.example", Need.ACT) == (
        " To allow it, the profile needs --site x.example and the lease needs --site x.example."
    )


def test_a_floors_sites_need_not_be_named_again_and_a_leases_widen_no_floor():
    floor, own = Limit("profile", sites=("a.example",)), Limit("lease", load_from=("cdn.example",))
    assert lacking([floor, own], "a.example", Need.ACT) == []
    floor, own = Limit("profile", load_from=("cdn.example",)), Limit("lease", sites=("a.example",))
    assert lacking([floor, own], "a.example", Need.ACT) == [("profile", Need.LOAD)]


def test_the_fewest_hosts_that_cover_all():
    hosts = ["api.a.example", "a.example", "x.b.example", "c.example"]
    assert fewest(hosts, besides=["b.example"]) == ["a.example", "c.example"]
