import pytest

from profilelease.agents.references import References
from profilelease.protocol.errors import InvalidInput


@pytest.fixture
def references(tmp_path):
    (folder := tmp_path / "chat").mkdir()
    later = References(folder)
    later.expire()
    return later


def test_what_is_shown_can_be_given_back_and_other_text_is_left_alone(references):
    shown = references.for_agent("- button [ref=e12]\n- link [ref=f1e3]\nuid=4_5 button\nhref=e1")
    assert references.for_agent(url := "/a?ref=e1&uid=4_5") == url
    assert shown == "- button [ref=e12@2]\n- link [ref=f1e3@2]\nuid=4_5@2 button\nhref=e1"
    given = {"fields": [{"target": "e12@2", "value": "e12"}], "to_uid": "4_5@2", "endTarget": "#e12"}
    assert references.for_tools(given) == {
        "fields": [{"target": "e12", "value": "e12"}],
        "to_uid": "4_5",
        "endTarget": "#e12",
    }


@pytest.mark.parametrize(
    "given",
    [
        {"target": "e12"},
        {"ref": "f1e3@1"},
        {"target": "aria-ref=e1"},
        {"elements": [{"uid": "4_5@3"}]},
        {"args": ["4_5"]},
    ],
)
def test_one_of_another_connection_is_refused(references, given):
    with pytest.raises(InvalidInput, match="Take a new snapshot"):
        references.for_tools(given)


def test_a_page_cannot_have_a_file_outside_the_folder_changed(references, tmp_path):
    inside, outside = tmp_path / "chat/page.yml", tmp_path / "page.yml"
    for path in (inside, outside):
        path.write_text("[ref=e1]")
    for link in (inside, tmp_path / "chat/../page.yml"):
        references.for_agent(f"### Snapshot\n- [Snapshot]({link})")
    assert (inside.read_text(), outside.read_text()) == ("[ref=e1@2]", "[ref=e1]")
