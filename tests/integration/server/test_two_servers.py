"""A form is sent to one server, and its page is loaded from another."""

from profilelease.server import forms
from profilelease.server.visits import Learned
from tests.support.product import stores
from tests.support.serving.console import Console


def test_what_became_of_a_form_is_shown_by_any_server_to_its_sender_alone(database, fleet):
    stores.add("shop")
    with Console() as first, Console() as second:
        sender, reader = first.signed_in("admin"), second.client()
        reader.cookies = sender.cookies

        def result_of(path, **fields):
            return sender.post(path, data=fields | {"": ""}).headers["Location"]

        made = result_of("/profiles/shop/login-link")
        code = reader.get(made).text.partition("/login-link/")[2].partition("<")[0]
        assert second.client().get(f"/login-link/{code}").status_code == 200
        assert code not in str(fleet.store.database.query("SELECT * FROM form_results"))
        assert "no longer known" in second.client("reviewer").get(made).text

        refused = reader.get(result_of("/rules", risk="wrong", pattern="/half/a/thought")).text
        assert "Nothing was recorded" in refused
        assert "/half/a/thought" in refused

        sender.cookies = reader.cookies = {}
        assert "your sign-in had ended" in reader.get(result_of("/rules", pattern="/late")).text


def test_the_store_keeps_each_persons_newest_with_their_data(database, fleet, monkeypatch):
    monkeypatch.setattr(forms, "MAX_RESULTS", 2)
    first, second = (forms.Results(fleet, [Learned]) for _ in "ab")
    first.share("bob", "/rules", "his", forms.Result("Done"))
    for key in "abc":
        first.share("ann", "/rules", key, forms.Result("Watched", data=Learned([], [key])))
    first.share("ann", "/rules", "d", forms.Result("Added"))
    assert second.latest_with_data("ann", "/rules").data == Learned([], ["c"])
    assert second.latest_with_data("bob", "/rules") is None
    assert fleet.store.value("SELECT count(*) FROM form_results") == 3
