"""A whole one-page run on a profile that is full of site data, and what each such lease adds to the snapshots.

Chromium writes all of it: four fifths as records of IndexedDB, and the rest as a site's cached files. Each run's
page replaces 1 MB, in the same shares. The data is random, so it does not compress.
"""

import contextlib
import os
import shutil
import sys
import zlib
from functools import partial
from pathlib import Path

from benchmarks.measuring import bench, interleave, show, show_ratio, sized
from benchmarks.sides import run, set_up, show_phases
from profilelease.services.context import Fleet
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.services.postgres import Postgres

MB, RECORD_BYTES, BLOCK_BYTES = 1_000_000, 20_000, 4096
ROUNDS = 11  # enough for one lease to remove old snapshots
PARTS = {  # bytes, cached files, and whether the profile roams
    "site-data-500": (500 * MB, 10_000, False),
    "site-data-50": (50 * MB, 2_000, False),
    "site-data-roaming": (500 * MB, 10_000, True),
}
_PAGE = """<script>
const [RECORDS, RECORD_BYTES, FILES, FILE_BYTES] = %s;
const noise = size => crypto.getRandomValues(new Uint8Array(size));
const some = (count, of) => Array.from({length: count}, (_, n) => count < of ? Math.floor(Math.random() * of) : n);
async function inBatches(keys, put) {
  for (let at = 0; at < keys.length; at += 100) await put(keys.slice(at, at + 100));
}
async function store(share) {
  const opening = indexedDB.open("shop");
  opening.onupgradeneeded = () => opening.result.createObjectStore("items");
  const db = await new Promise(done => opening.onsuccess = () => done(opening.result));
  await inBatches(some(Math.ceil(RECORDS * share), RECORDS), keys => {
    const change = db.transaction("items", "readwrite");
    for (const key of keys) change.objectStore("items").put(noise(RECORD_BYTES), key);
    return new Promise(done => change.oncomplete = done);
  });
  const cache = await caches.open("files");
  await inBatches(some(Math.ceil(FILES * share), FILES), keys =>
    Promise.all(keys.map(key => cache.put(`/file/${key}`, new Response(noise(FILE_BYTES))))));
}
</script>"""


class Changes:
    """Counts the bytes that are new on the disk, block by block, with no help from the product."""

    def __init__(self, directory):
        self._directory, self._files = directory, {}
        self.since_last_bytes()

    def since_last_bytes(self):
        changed_bytes = 0
        for path in filter(Path.is_file, self._directory.rglob("*")):
            if any(name.endswith("Cache") for name in path.parts) or ".profilelease" in path.parts:
                continue  # no snapshot holds these
            written_ns, old = self._files.get(path, (None, set()))
            if written_ns != path.stat().st_mtime_ns:
                data = path.read_bytes()
                blocks = ((at, data[at : at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES))
                new = {(at, zlib.crc32(block), len(block)) for at, block in blocks}
                changed_bytes += sum(size_bytes for *_, size_bytes in new - old)
                self._files[path] = path.stat().st_mtime_ns, new
        return changed_bytes


def stored_sizes(fleet):
    return {path: path.stat().st_size for path in fleet.home.glob("snapshots/*/*.age")}


def measure(folder, site, size_bytes, files, roams):
    shape = [size_bytes * 4 // 5 // RECORD_BYTES, RECORD_BYTES, files, size_bytes // 5 // files]
    site.serve("/site-data", _PAGE % shape)
    sides, work = set_up(folder), f"site_data {MB / size_bytes}"
    run(sides.plain, site.url, "site_data 1")
    with Fleet() as fleet:
        directory = fleet.directory(fleet.store.read("bench").profile)
    run(sides.leased, site.url, "one_page")  # so that this host has the newest files
    for copy in (directory, sides.bare["user_data_dir"]):
        shutil.copytree(sides.plain["user_data_dir"], copy, symlinks=True, dirs_exist_ok=True)
    run(sides.leased, site.url, work)
    changes, added, changed = Changes(directory), [], []
    os.sync()

    def leased():
        before = stored_sizes(fleet)
        result = run(sides.leased, site.url, work)
        added.append(sum(size for path, size in stored_sizes(fleet).items() if path not in before))
        changed.append(changes.since_last_bytes())
        return result

    others = (partial(run, side, site.url, work) for side in (sides.bare, sides.plain))
    ours, bare, plain = interleave(ROUNDS, leased, *others)
    assert not [event for event in stores.trail("bench") if event.kind.startswith("snapshot_")]
    title = f"A run on {size_bytes // MB} MB and {files:,} files{', roaming' * roams}"
    ours_s, bare_s, plain_s = ([each.whole_s for each in side] for side in (ours, bare, plain))
    show_ratio(title, ours_s, plain_s, at_most=None if roams else 1.25)  # which also loads psycopg
    show_ratio("  the bare guard against plain", bare_s, plain_s)
    show_phases(leased=ours, bare=bare, plain=plain)
    note = f"[{sum(added) / MB:.1f} / {sum(changed) / MB:.1f} MB in all]"
    growth = [a / b for a, b in zip(added, changed, strict=True)]
    show("  added to the snapshots / changed on disk", growth, "x", at_most=1.5, note=note)


def part(folder, name):
    size_bytes, files, roams = PARTS[name]
    os.environ["PROFILELEASE_HOME"] = str(folder / "home")
    with contextlib.ExitStack() as stack:
        if roams:
            os.environ["PROFILELEASE_DATABASE"] = stack.enter_context(Postgres()).url
            os.environ["PROFILELEASE_SNAPSHOTS"] = str(folder / "home/snapshots")
        measure(folder, stack.enter_context(Site()), sized(size_bytes, 2 * MB), sized(files, 20), roams)
    shutil.rmtree(folder)


if __name__ == "__main__":
    with bench() as root:
        for name in sys.argv[1:] or PARTS:
            (root / name).mkdir()
            part(root / name, name)
