from starlette.datastructures import QueryParams

from profilelease.server import paging


def test_an_address_stays_bounded_and_previous_is_never_wrong():
    query = "q=shop"
    for number in range(2, 100):
        query = paging.links(QueryParams(query), "after", f"place-{number}").next
    assert query.count("place-") == paging.MAX_STEPS_BACK + 1
    while (links := paging.links(QueryParams(query), "after", None)).previous:
        query = links.previous
        assert QueryParams(query)["after"] == f"place-{links.number - 1}"
    assert (links.number, links.first) == (99 - paging.MAX_STEPS_BACK, "q=shop")


def test_a_place_alone_has_no_number():
    assert paging.links(QueryParams("after=a&after_page=x"), "after", None) == (None, "", None, None)
