"""Small made-up profiles, and a plain reading of a directory that owes nothing to the product."""

import os
import random
from pathlib import Path

from tests.support.waiting import until

JAR = ".profilelease/jar.age"
LOCK = ".profilelease/lock"


def noise(size_bytes, seed=0):
    return random.Random(seed).randbytes(size_bytes)


def write(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def read(directory):
    """Every regular file, but of our own folder only the jar."""
    paths = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    files = {
        str(path.relative_to(directory)): path for path in paths if path.is_file() and not path.is_symlink()
    }
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if name == JAR or not name.startswith(".profilelease/")
    }


def let_the_clock_tick(profile):
    """Until then, the files are too fresh for the stat cache."""
    newest_ns = max(path.lstat().st_ctime_ns for path in profile.rglob("*"))
    until(lambda: os.utime(profile) or profile.stat().st_ctime_ns > newest_ns)


def state(version):
    return {
        "Local State": b"never changes",
        "Default/Cookies": b"cookies %d" % version,
        f"Default/Local Storage/leveldb/{version:06}.log": noise(3000, version),
        f"Only in {version}": b"",
        JAR: b"jar %d" % version,
    }


def many_files(count=600):
    """Enough for a manifest in parts."""
    return {f"Default/Service Worker/{number:05}": noise(100, number) for number in range(count)}


ODD_FILES = {
    " two  spaces ": b"1",
    "new\nline\n": b"2",
    "back\\slash\\0101%s$(id)*": b"3",
    "-Ünï/☃": b"4",
    os.fsdecode(b"not-utf8-\xff"): b"5",
    "Default/large": noise(3 << 20) + bytes(1 << 20),
    "Default/Service Worker/CacheStorage/Cache/data": b"a site's own",
}
