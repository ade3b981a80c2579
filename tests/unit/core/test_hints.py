import pytest

from profilelease.core import hints


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (f"It is held. {hints.see('a. b: c')}", "It is held."),
        (
            "It is disabled. Next: profilelease enable a",
            "It is disabled. An admin can enable it on its page.",
        ),
        ("It rests. Wait for that with wait=SECONDS.", "It rests."),
        ("Others have waited longer. Wait in line with wait=SECONDS.", "Others have waited longer."),
        ("Give the URL, with --operation pay", "Give the URL, with the operation pay"),
        (
            "It failed. If that write is only noise, excuse it with: profilelease rules add harmless /b",
            "It failed. If that write is only noise, and never a purchase, a harmless rule can excuse it.",
        ),
        ("Copy it from `profilelease log NAME`.", "Copy it from the profile's trail."),
        (
            "It is away. If it is gone: profilelease give-up-host a",
            "It is away. If it is gone: an admin can run `profilelease give-up-host a` on the command line.",
        ),
        ("Upgrade profilelease on this host.", "Upgrade profilelease on this host."),
    ],
)
def test_a_message_for_the_console(message, shown):
    assert hints.for_console(message) == shown
