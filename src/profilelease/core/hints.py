"""The commands that errors and reports tell people to type next."""

import re
import shlex

# A command -> what the console says in place of a last sentence that ends in it.
_IN_CONSOLE = {
    "add": "An admin can add it.",
    "approvals": "",
    "enable": "An admin can enable it on its page.",
    "log": "",
    "open": "Log it in with its live browser, or make a login link.",
    "questions": "",
    "recover": "The server recovers it by itself, so try again shortly.",
    "rules add": "If that write is only noise, and never a purchase, a harmless rule can excuse it.",
    "rules list": "",
    "show": "",
    "snapshots": "Its page lists the snapshots that an admin can restore.",
}
# And in place of one that is quoted inside a sentence.
_PAGES = {
    "list": "the fleet's page",
    "log": "the profile's trail",
    "open": "the live browser",
    "snapshots": "the profile's page",
}


def command(verb: str, name: str, flags: str = "") -> str:
    """A command line that is safe to paste, whatever the profile is called."""
    quoted = shlex.quote(name)
    words = [flags, "--", quoted] if name.startswith("-") else [quoted, flags]
    return " ".join(["profilelease", verb, *filter(None, words)])


def see(name: str) -> str:
    return f"Next: {command('show', name)}"


def for_console(message: str) -> str:
    """The message for someone who has no terminal. A command stays only if no page can do its work."""
    message = re.sub(r" Wait [a-z ]+ with wait=SECONDS\.", "", message)
    message = message.replace("with --operation ", "with the operation ")
    if last := re.search(r": (profilelease (rules \w+|[a-z-]+).*)", message):
        told, stop, lead = message[: last.start()].rpartition(". ")
        lead = "An" if lead == "Next" else f"{lead}: an"
        advice = _IN_CONSOLE.get(last[2], f"{lead} admin can run `{last[1]}` on the command line.")
        message = f"{told}{stop}{advice}".rstrip()
    return re.sub(r"`profilelease ([a-z-]+)[^`]*`", lambda named: _PAGES.get(named[1], named[0]), message)
