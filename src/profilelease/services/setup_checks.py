"""`doctor`'s checks of this machine and its settings. None makes or upgrades a store, or gives it a key."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing

from profilelease.browsers.builds import find_browser, identify_build
from profilelease.browsers.inspection import MIN_FREE_BYTES
from profilelease.core.checks import Check, Result, run
from profilelease.host import filesystems, machine, process
from profilelease.protocol.errors import InvalidInput
from profilelease.services import context, local_copies, webhooks
from profilelease.settings import Settings
from profilelease.storage.crypto import Key
from profilelease.store.database import pending_migrations

_DURABILITY = """SELECT current_setting('fsync'), current_setting('full_page_writes'),
    current_setting('synchronous_standby_names'), EXISTS (SELECT FROM pg_stat_replication)"""


class SetupChecks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._facts: dict[str, str] = {}  # the store's, once it has answered

    def __iter__(self) -> Iterator[Check]:
        yield run("python", self._python)
        yield run("home", self._home)
        yield (database := run("database", self._database))
        if database.status != "failed" and not context.sqlite_file(self._settings):
            yield run("postgres", self._postgres)
        yield run("key", self._key)
        yield run("snapshots", self._snapshots)
        yield run("webhook", self._webhook)
        yield run("browser", self._browser)

    def _python(self) -> Result:
        process.own_id()
        process.check_watchable()
        text = f"Python {sys.version.split()[0]} at {sys.executable}."
        return (
            ("warning", f"{text} profilelease is untested on macOS.") if machine.is_macos() else ("ok", text)
        )

    def _home(self) -> Result:
        home = self._settings.home
        with context.using_home(home):
            tempfile.TemporaryFile(dir=home).close()
        if (free_bytes := filesystems.free_bytes(home)) < MIN_FREE_BYTES:
            return "failed", f"The disk of {home} is full. Free some space, or set PROFILELEASE_HOME."
        text = f"{home}, on {filesystems.filesystem_type(home)} with {free_bytes / 1e9:.1f} GB free."
        if filesystems.is_shared(home):
            return "warning", f"{text} Its locks may not hold there. Set PROFILELEASE_HOME to a local disk."
        return "ok", text

    def _database(self) -> Result:
        settings = self._settings
        if (file := context.sqlite_file(settings)) and not os.path.exists(file):
            if not os.access(file.parent, os.W_OK):
                return "failed", f"{file} cannot be made. Make its folder, and let this user write there."
            return "ok", f"SQLite. {file} will be made on first use."
        place = f"SQLite in {file}" if file else "PostgreSQL"
        with closing(context.open_database(settings)) as database:
            pending = pending_migrations(database)
            if database.schema_version():
                self._facts = dict(database.query("SELECT name, value FROM facts"))
                # May we write? It matches no row.
                database.commit([("DELETE FROM facts WHERE name IS NULL", ())])
        if pending and not file:
            return (
                "warning",
                f"{place}, with tables to make or upgrade. As their owner, run: profilelease list",
            )
        return "ok", f"{place}.{' The next command upgrades its format.' if pending else ''}"

    def _postgres(self) -> Result:
        """A lost commit may be the only record of a payment."""
        from profilelease.store.postgres import PostgreSQL

        with closing(PostgreSQL(str(self._settings.database))) as database:
            ((fsync, whole_pages, synchronous, has_standby),) = database.query(_DURABILITY)
            unverified = database.unverified_host()
        faults = {
            "A power cut can lose commits. Set fsync = on.": fsync == "off",
            "A power cut can damage it, unless it is on ZFS. Set full_page_writes = on.": whole_pages
            == "off",
            "A failover to its standby can lose commits. Set synchronous_standby_names.": has_standby
            and not synchronous,
            f"Nothing proves that {unverified} is your database. Set sslmode=verify-full.": unverified,
        }
        if found := [text for text, holds in faults.items() if holds]:
            return "warning", " ".join(found)
        standby = "a standby" if synchronous else "no standby, so a failover to one could lose them"
        return "ok", f"Commits wait for the disk, and for {standby}."

    def _key(self) -> Result:
        settings, expected = self._settings, self._facts.get("key")
        file = settings.home / "key"
        if settings.key is None and not os.path.exists(file):
            context.check_key(settings, None, expected)
            if context.sqlite_file(settings):
                return "ok", f"{file} will be made on first use."
            return "warning", "There is none yet, and every host needs the same. Set PROFILELEASE_KEY."
        found = Key.load(settings).fingerprint
        context.check_key(settings, found, expected)
        return "ok", f"{found}..., from {file if settings.key is None else 'PROFILELEASE_KEY'}."

    def _snapshots(self) -> Result:
        settings, name = self._settings, context.new_id()
        blobs, path = context.open_blobs(settings), f"probe/{name}"
        blobs.put(path, name.encode())
        try:
            kept = blobs.get(path) == name.encode() and any(blob.name == name for blob in blobs.list("probe"))
        finally:
            blobs.delete([path])
        if not kept:
            raise InvalidInput(
                "It did not give back what was just stored. Set PROFILELEASE_SNAPSHOTS to another."
            )
        if "storage" in self._facts:
            local_copies.check_sign(blobs, self._facts["id"], self._facts["storage"])
        if settings.snapshots is None and not context.sqlite_file(settings):
            return (
                "warning",
                "They are in the home, where no other host finds them. Set PROFILELEASE_SNAPSHOTS.",
            )
        return (
            "ok",
            f"{settings.snapshots or settings.home / 'snapshots'} can be written, read, listed and pruned.",
        )

    def _webhook(self) -> Result:
        if (url := self._settings.webhook) is None:
            return "skipped", "PROFILELEASE_WEBHOOK is not set."
        webhooks.check_url(url)
        if why := webhooks.why_out_of_reach(url):
            return "failed", f"Its server was asked, and {why}. Check PROFILELEASE_WEBHOOK and the network."
        return "ok", "Its server answers. No message was sent, so the rest of the URL is not checked."

    def _browser(self) -> Result:
        build = identify_build(find_browser(self._settings.browser), self._settings.home / "cache")
        text = f"{build.brand} {build.version} at {build.path}."
        return "ok", f"{text} It cannot show a window, which `open` needs." if build.headless_shell else text
