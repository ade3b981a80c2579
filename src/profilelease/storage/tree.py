"""A profile's directory as a snapshot sees it, and the draft of another state that is built in it."""

import contextlib
import errno
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from profilelease.host.files import (
    copy_owner,
    open_dir,
    open_without_waiting,
    sync_dir,
    sync_with_mode,
)
from profilelease.protocol.errors import InvalidInput
from profilelease.storage.install import DRAFT
from profilelease.storage.manifest import (
    CHUNK_BYTES,
    JAR,
    MAX_DEPTH,
    MAX_ENTRIES,
    NATIVE_LOCKS,
    OURS,
    Chunk,
    Entry,
    Manifest,
    chunk_of,
)
from profilelease.storage.stat_cache import CacheFile, StatCache

# Left out at the top and in each profile folder. Deeper down, such a name belongs to a site or an extension.
CACHES = frozenset(
    {"Cache", "Code Cache", "Media Cache", "GPUCache", "GPUPersistentCache", "ShaderCache", "GrShaderCache"}
    | {"DawnCache", "DawnGraphiteCache", "DawnWebGPUCache", "GraphiteDawnCache"}
    | {
        "component_crx_cache",
        "extensions_crx_cache",
        "optimization_guide_model_store",
        "OptGuideOnDeviceModel",
    }
    | {"Safe Browsing", "Crashpad", "Crash Reports", "BrowserMetrics", "DeferredBrowserMetrics"}
    | {"BrowserMetrics-spare.pma", "CrashpadMetrics.pma", "CrashpadMetrics-active.pma"}
    | {"cache2", "startupCache", "shader-cache", "thumbnails", "safebrowsing", "minidumps"}  # Firefox
)

Progress = Callable[[int, int], object]  # bytes done, bytes in all
Fetch = Callable[[Iterable[Chunk]], Iterator[tuple[Chunk, memoryview]]]  # yields verified data
SYNCS = 16  # at once, so that the file system commits them together


class Meter:
    def __init__(self, progress: Progress | None, total_bytes: int) -> None:
        self._progress, self._done_bytes, self._total_bytes = progress, 0, total_bytes

    def add(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        if self._progress:
            self._progress(self._done_bytes, self._total_bytes)

    def finish(self) -> None:
        """The rest did not have to be read."""
        self.add(max(self._total_bytes - self._done_bytes, 0))


class Tree:
    """Lists the directory once, when made. Links are never followed."""

    def __init__(self, root: Path, cache_file: CacheFile | None = None) -> None:
        self.root = root
        self.found: dict[str, os.stat_result] = {}  # folders and files, in a manifest's order
        self.skipped: list[str] = []  # links, sockets and the like
        listed_at_ns = self._file_system_now_ns()
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG((jar := os.lstat(root / JAR)).st_mode):
                self.found[JAR] = jar
        self._walk("", 1)
        self.cache = StatCache(cache_file or CacheFile(root), self.found, listed_at_ns)

    @cached_property
    def size_bytes(self) -> int:
        return sum([status.st_size for status in self.found.values() if stat.S_ISREG(status.st_mode)])

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self.found[path].st_mode)

    def read(self, path: str) -> Iterator[bytes]:
        if not self.found[path].st_size:
            return
        with open(self._open(path), "rb") as file:
            while data := file.read(CHUNK_BYTES):
                yield data

    def read_chunk(self, path: str, offset: int, chunk: Chunk) -> bytes | None:
        """None if the file does not hold that chunk there after all."""
        with contextlib.suppress(OSError), open(self._open(path), "rb", buffering=0) as file:
            file.seek(offset)
            data = file.read(chunk.size_bytes)
            if chunk_of(data) == chunk:
                return data
        return None

    def entry(self, path: str, chunks: tuple[Chunk, ...] | None) -> Entry:
        return Entry(path, self.found[path].st_mode & 0o777 | (0o700 if chunks is None else 0o600), chunks)

    def remember(self, entries: Iterable[Entry]) -> None:
        """Save these files' chunks for next time."""
        by_path = {entry.path: entry for entry in entries}
        for section in self.cache.sections:
            self.cache.remember(section, [by_path[path] for path in section.paths if path in by_path])
        self.cache.save()

    def _open(self, path: str) -> int:
        return open_without_waiting(f"{self.root}/{path}", follow_links=False)

    def _file_system_now_ns(self) -> int:
        """By the clock that stamps the files, which on a network file system is not ours."""
        try:
            (self.root / OURS).mkdir(mode=0o700, exist_ok=True)
            os.utime(self.root / OURS)
            return (self.root / OURS).stat().st_ctime_ns
        except OSError:
            return 0

    def _walk(self, prefix: str, depth: int) -> None:
        folder = open_dir(f"{self.root}/{prefix}")
        try:
            self._list(folder, prefix, depth)
        finally:
            os.close(folder)

    def _list(self, folder: int, prefix: str, depth: int) -> None:
        """`folder` is a descriptor, which spares the kernel the whole path of each file."""
        names = os.listdir(folder)
        for name in sorted(names, key=None if "".join(names).isascii() else os.fsencode):
            if depth <= 2 and (name in CACHES or (depth == 1 and (name == OURS or name in NATIVE_LOCKS))):
                continue
            if depth > MAX_DEPTH or len(self.found) >= MAX_ENTRIES:
                raise InvalidInput(
                    f"{self.root} has over {MAX_ENTRIES} files or {MAX_DEPTH} levels, too many for a "
                    "snapshot. Move out what is not the browser's."
                )
            path = prefix + name
            try:
                status = os.lstat(name, dir_fd=folder)
            except OSError as error:
                error.filename = f"{self.root}/{path}"
                raise
            if stat.S_ISREG(status.st_mode):
                self.found[path] = status
            elif stat.S_ISDIR(status.st_mode):
                self.found[path] = status
                self._walk(path + "/", depth + 1)
            else:
                self.skipped.append(path)


def survey(tree: Tree, progress: Progress | None, *, reread: bool) -> list[Entry]:
    """What the directory holds now. A file that cannot be read is simply lacking."""
    entries = []
    for section in tree.cache.sections:
        known = {} if reread else tree.cache.chunks_in(section)
        for path in section.paths:
            if tree.is_folder(path) or path in known:
                entries.append(tree.entry(path, known.get(path)))
                continue
            if progress:  # nothing is restored yet, but this can take long
                progress(0, tree.size_bytes)
            with contextlib.suppress(OSError):
                entries.append(tree.entry(path, tuple(map(chunk_of, tree.read(path)))))
    return entries


def build_draft(
    tree: Tree, present: list[Entry], manifest: Manifest, fetch: Fetch, progress: Progress | None
) -> None:
    """Leave a whole, durable draft. No file of the live state is written to."""
    draft = tree.root / DRAFT
    (draft / OURS).mkdir(mode=0o700, parents=True)
    meter = Meter(progress, sum(entry.size_bytes for entry in manifest.entries))
    to_write = _lay_out(tree, set(present), manifest, meter)
    if sum(entry.size_bytes for entry in to_write) > shutil.disk_usage(draft).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    wanted: dict[Chunk, list[tuple[str, int]]] = defaultdict(list)
    for entry in to_write:
        for offset, chunk in entry.spans():
            wanted[chunk].append((entry.path, offset))

    def write(chunk: Chunk, data: bytes | memoryview) -> None:
        for path, offset in wanted.pop(chunk):
            with open(f"{draft}/{path}", "r+b") as file:
                file.seek(offset)
                file.write(data)
            meter.add(len(data))

    for entry in present:
        for offset, chunk in entry.spans():
            if chunk in wanted and (local := tree.read_chunk(entry.path, offset, chunk)):
                write(chunk, local)
    for chunk, data in fetch(list(wanted)):
        write(chunk, data)
    _carry_links(tree, manifest)
    _make_durable(tree.root, manifest)


def _lay_out(tree: Tree, present: set[Entry], manifest: Manifest, meter: Meter) -> list[Entry]:
    """Make every folder and file, and return the files that still lack their content."""
    to_write = []
    for entry in manifest.entries:
        target = f"{tree.root}/{DRAFT}/{entry.path}"  # a `Path` costs as much as the system call
        if entry.chunks is None:
            os.mkdir(target, 0o700)
            continue
        if entry in present:
            with contextlib.suppress(OSError):  # without hard links, it is copied like any other
                os.link(f"{tree.root}/{entry.path}", target, follow_symlinks=False)
                meter.add(entry.size_bytes)
                continue
        os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        to_write.append(entry)
    return to_write


def _carry_links(tree: Tree, manifest: Manifest) -> None:
    """No snapshot holds a user's symbolic links, so a restore keeps those that still have a place."""
    folders = {"", *(entry.path for entry in manifest.entries if entry.chunks is None)}
    for path in tree.skipped:
        if path.rpartition("/")[0] in folders and (tree.root / path).is_symlink():
            with contextlib.suppress(FileExistsError):
                os.symlink(os.readlink(tree.root / path), tree.root / DRAFT / path)


def _make_durable(root: Path, manifest: Manifest) -> None:
    from concurrent.futures import ThreadPoolExecutor

    owner = root.stat()
    modes = [(entry.path, entry.mode) for entry in manifest.entries] + [(OURS, 0o700), ("", 0o700)]

    def finish(share: int) -> None:
        for path, mode in modes[share::SYNCS]:
            copy_owner(owner, target := f"{root}/{DRAFT}/{path}")
            sync_with_mode(target, mode)

    with ThreadPoolExecutor(SYNCS) as pool:
        list(pool.map(finish, range(SYNCS)))
    sync_dir(root / DRAFT)
