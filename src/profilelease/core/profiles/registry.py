"""Adding, changing and removing profiles."""

from msgspec.structs import replace

from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.logins import login_options, login_status
from profilelease.core.records import Identity, Login, Options, Profile
from profilelease.core.states import State
from profilelease.protocol.errors import Busy, InvalidInput

MAX_TAGS = 32


def add(s: Situation, options: Options) -> Change:
    old, change = s.profile, Change(s)
    if not old.removed:
        raise InvalidInput(
            f"Profile '{old.name}' exists. Choose another name, or change it: {hints.command('set', old.name)}",
            profile=old.name,
        )
    login_options.check_halves(options)
    if old.options.directory is None and options.directory is None:
        # The same files return, and their snapshot with them.
        change.set(removed=False, enabled=True, brand=None, pin_vouches=True)
    else:
        inherited = old.inherited_version if old.options.directory == options.directory else old.version
        change.profile = Profile(
            name=old.name, token=old.token, version=old.version, inherited_version=inherited
        )
    known = old.identity if old.options.directory == options.directory else None
    change.set(options=options, identity=known or Identity(), rested_at=s.now)
    change.note("added", proxy_id=options.proxy_id)
    return change


def configure(s: Situation, fields: dict[str, object]) -> Change:
    old, change = s.profile.options, Change(s)
    new = replace(old, **fields)
    login_options.check_halves(new)
    changed = [name for name in fields if getattr(old, name) != getattr(new, name)]
    if {"sealed_proxy", "browser"} & set(changed):
        _require_available(s, "change its proxy or browser")
    if fields.get("browser") and not s.profile.pin_vouches:
        change.set(pin_vouches=True)
        changed = list(dict.fromkeys([*changed, "browser"]))
    if "user_agent" in fields and not new.user_agent and s.profile.identity != Identity():
        change.set(identity=Identity())  # its next visit or task gives it another
        changed = list(dict.fromkeys([*changed, "user_agent"]))
    if changed:
        change.set(options=new)
        change.note("changed", fields=changed, proxy_id=new.proxy_id)
    if {"check_url", "logged_in", "logged_in_text"} & set(changed) and s.profile.snapshot:
        login_status.doubt_check(change)
    if old.has_check and not new.has_check:  # a wrong check may be all that had it logged out
        login_status.assume_repaired(change, "Its check was removed.")
    return change


def enable(s: Situation, enabled: bool, by: str | None = None) -> Change:
    """A disabled profile gets no new task. A running one goes on."""
    change = Change(s)
    if enabled:
        login_status.forget_attempts(change)
    if s.profile.enabled != enabled:
        change.set(enabled=enabled, rested_at=s.now)  # as after a release, so that waiters keep their order
        change.note("enabled" if enabled else "disabled", by=by)
    return change


def remove(s: Situation) -> Change:
    _require_available(s, "remove it")
    change = Change(s)
    change.set(removed=True, login=Login(), options=Options(directory=s.profile.options.directory))
    change.set(identity=s.profile.identity_in_force)  # its files may return, and their login with them
    change.note("removed")
    return change


def _require_available(s: Situation, what: str) -> None:
    name = s.profile.name
    if s.profile.state is not State.AVAILABLE:
        raise Busy(
            f"Profile '{name}' is {s.profile.state}. You can {what} only while it is available. {hints.see(name)}",
            profile=name,
        )
