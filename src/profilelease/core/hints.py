"""The commands that errors and reports tell people to type next."""

import shlex


def command(verb: str, name: str, flags: str = "") -> str:
    """A command line that is safe to paste, whatever the profile is called."""
    quoted = shlex.quote(name)
    words = [flags, "--", quoted] if name.startswith("-") else [quoted, flags]
    return " ".join(["profilelease", verb, *filter(None, words)])


def see(name: str) -> str:
    return f"Next: {command('show', name)}"
