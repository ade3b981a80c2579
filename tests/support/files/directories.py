"""Looking at, damaging and saving a profile's directory."""

from profilelease.services import snapshotting
from profilelease.services.context import Fleet
from profilelease.services.leasing import maintenance
from profilelease.services.views import list_snapshots
from tests.support.files.profiles import fingerprint
from tests.support.product.commands import report


def doctor(directory, *flags, verdict):
    found = report("doctor", directory, *flags, code=0 if verdict == "free" else 1)
    assert found["verdict"] == verdict, found
    return found


def codes(checkup):
    return [finding["code"] for finding in checkup["findings"]]


def browser_files(directory):
    """Every byte and time of the browser's own files."""
    return {
        path: seen
        for path, seen in fingerprint(directory).items()
        if path != "." and not path.startswith(".profilelease")
    }


def contents(directory):
    return {path: content for path, (_, content) in browser_files(directory).items()}


def damage_cookies(directory):
    with open(directory / "Default/Cookies", "r+b") as file:
        file.write(b"not a database")
    return (directory / "Default/Cookies").read_bytes()


def listed(name):
    with Fleet() as fleet:
        return list_snapshots(fleet, name)


def save(fleet, name, text):
    """A lease that leaves `text` in the profile. Returns its snapshot's id."""
    with maintenance.prepared_lease(fleet, name) as holder:
        (holder.directory / "Default").mkdir(exist_ok=True)
        for file in ("Local State", "Default/Preferences"):
            (holder.directory / file).write_text(f'{{"text": "{text}"}}')
        return snapshotting.take(holder, "a test's", clean=True).snapshot.id
