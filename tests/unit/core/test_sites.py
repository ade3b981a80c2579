import pytest

from profilelease.core.sites import same_site


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("https://shop.example/a", "http://shop.example:8000/b", True),
        ("https://www.shop.co.uk", "https://api.shop.co.uk", True),
        ("https://shop.co.uk", "https://tracker.co.uk", False),
        ("https://ann.github.io", "https://bob.github.io", False),
        ("https://a.xn--55qx5d.cn", "https://b.xn--55qx5d.cn", False),
        ("https://a.shop.xn--55qx5d.cn", "https://b.shop.xn--55qx5d.cn", True),
        ("http://127.0.0.1", "http://127.1.0.1", False),
        ("http://127.0.0.1:1", "http://127.0.0.1:2", True),
        ("http://[::1]", "http://[::2]", False),
        ("http://localhost", "http://127.0.0.1", False),
        ("about:blank", "about:blank", False),
    ],
)
def test_same_site(one, other, same):
    assert same_site(one, other) is same
