"""Keeps what today's code stores, in a new folder here: python -m tests.formats.keep NAME

Run it whenever a migration is added, or the format of the jar or of snapshots changes. Never change a kept folder.
"""

import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from profilelease.core.access import Role
from profilelease.core.cookies import Jar
from profilelease.core.leasing import leases, progress
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.rules import Rule
from profilelease.services import access_tokens, snapshotting
from profilelease.services.context import Fleet
from profilelease.services.leasing import maintenance
from profilelease.services.profiles import registration
from profilelease.services.rules.editing import add_rule
from profilelease.settings import Settings
from tests.support.needs import need
from tests.support.product import histories
from tests.support.services.postgres import Postgres

COOKIE = {"name": "login", "value": "kept", "domain": "shop.example", "path": "/", "expires": -1}


def live_a_little(fleet):
    """Returns an access token."""
    options = registration.checked_options(
        fleet, "rested", proxy="socks5://me:secret@127.0.0.1:9", tags=["pool"]
    )
    registration.add(fleet, "rested", options)
    add_rule(fleet, Rule(Risk.HARMLESS, "*/track*"))
    with maintenance.prepared_lease(fleet, "rested") as holder:
        (holder.directory / "state.txt").write_text("site state\n")
        fleet.sealed_files(holder.profile).save_jar(
            Jar(token=holder.token, sequence=1, at=0, cookies=(COOKIE,))
        )
        snapshotting.take(holder, "small", clean=True)
        for number in range(300):  # enough for a manifest in parts
            (holder.directory / f"{number:0250}").touch()
        snapshotting.take(holder, "kept", clean=True)
    token = histories.grant(fleet, "rested", "finished")
    histories.apply(fleet, "rested", token, progress.finish)
    histories.apply(fleet, "rested", token, leases.release)
    for name, history in [
        ("doubted", histories.in_review),
        ("awaited", histories.resumable),
        ("held", histories.grant),
    ]:
        registration.add(fleet, name, {})
        history(fleet, name, f"task-{name}")
    return access_tokens.create(fleet, "kept", Role.VIEWER)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def keep(folder):
    folder.mkdir()
    socket.gethostname = lambda: "example"
    with Postgres() as server:
        for dialect, url in [("sqlite", None), ("postgres", server.url)]:
            with tempfile.TemporaryDirectory() as parent:
                os.chdir(parent)
                home = Path("/proc/self/cwd/home")  # so that the store holds no path of ours
                with Fleet(Settings(home, url)) as fleet:
                    (home / "token").write_text(live_a_little(fleet))
                if url:
                    dump = subprocess.check_output(
                        [need("pg_dump"), "--inserts", "--no-owner", url], text=True
                    )
                    (home / "dump.sql").write_text(re.sub(r"(?m)^\\.*", "", dump))
                with tarfile.open(folder / f"{dialect}.tar.gz", "w:gz") as archive:
                    archive.add(home, ".", filter=anonymous)


if __name__ == "__main__":
    keep(Path(__file__).absolute().parent / sys.argv[1])
