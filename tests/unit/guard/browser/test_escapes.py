"""What the gate's check remembers of the writes that the recorder was shown."""

from profilelease.guard.browser.escapes import MAX_PASSED_WRITES, Escapes
from profilelease.guard.gate.framing import Outgoing


def show(escapes, path, **answer):
    escapes.paused({"request": {"method": "POST", "url": f"http://shop.test{path}"}, **answer})


def has_escaped(escapes, path):
    return escapes.has_escaped("shop.test", Outgoing("POST", path))


def test_a_write_is_remembered_until_it_has_passed_and_cannot_be_a_resend_any_more():
    escapes = Escapes(lambda: True)
    for path in ("/once", "/twice", "/twice"):
        show(escapes, path)
    assert not any(has_escaped(escapes, path) for path in ("/once", "/twice"))
    assert not has_escaped(escapes, "/once")  # the browser's own resend
    show(escapes, "/once", responseStatusCode=200)
    for number in range(MAX_PASSED_WRITES):
        show(escapes, f"/{number}")
        assert not has_escaped(escapes, f"/{number}")

    assert (has_escaped(escapes, "/once"), has_escaped(escapes, "/twice")) == (True, False)
