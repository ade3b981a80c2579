"""One profile's snapshots. Which exist, and which is current, is the store's knowledge, not ours.

An id can have several manifests: a state that comes back is written anew, because a collector may already
have condemned the old one, and a fenced owner can add one whose packs are gone.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from profilelease.host.files import copy_owner, make_private_dir
from profilelease.host.filesystems import mounts_inside
from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.storage.blobs import Blobs
from profilelease.storage.crypto import Key, WrongKey
from profilelease.storage.install import DRAFT, finish_restore, install
from profilelease.storage.manifest import (
    JAR,
    MAX_BYTES,
    Chunk,
    Entry,
    Manifest,
    Part,
    chunk_of,
    content,
    outline,
    packs_named,
    parse,
    render,
    summarise,
)
from profilelease.storage.new_snapshot import Base, NewSnapshot
from profilelease.storage.objects import Objects, Packer, Stored, new_name
from profilelease.storage.stat_cache import CacheFile
from profilelease.storage.tree import Meter, Progress, Tree, build_draft, survey

T = TypeVar("T")


class Taken(msgspec.Struct, frozen=True):
    id: str
    files: int
    size_bytes: int
    added_bytes: int
    skipped: tuple[str, ...] = ()  # links and special files, which no snapshot holds


class Start(msgspec.Struct, frozen=True):
    """What a new snapshot begins from. It holds nothing of the browser's, so it can be read while that exits."""

    directory: Path
    parent: str | None
    generation: int
    cache_file: CacheFile
    base: Base
    parent_is_whole: bool  # so it can stand for a state that has not changed


class Snapshots:
    def __init__(self, blobs: Blobs, key: Key, space: str) -> None:
        self._key = key
        self._objects = Objects(blobs, key, space)

    def take(self, directory: Path, *, parent: str | None, progress: Progress | None = None) -> Taken:
        return self.take_from(self.start(directory, parent=parent), progress)

    def start(self, directory: Path, *, parent: str | None) -> Start:
        """The caller holds the directory lock. `parent` is a snapshot that every collector is told to keep."""
        listing = self._objects.listing()
        generation = 1 + max((item.generation for item in listing.values() if item.snapshot), default=0)
        cache_file = CacheFile(directory)
        return Start(
            directory, parent, generation, cache_file, *self._base(parent, listing, cache_file.parts)
        )

    def take_from(self, start: Start, progress: Progress | None = None) -> Taken:
        """The caller has held the directory lock since `start`, and has taken no other snapshot."""
        directory, generation = start.directory, start.generation
        finish_restore(directory)
        try:
            tree = Tree(directory, start.cache_file)
            with Packer(self._objects, generation) as packer:
                new = NewSnapshot(tree, start.base, packer, progress)
                unchanged = start.parent_is_whole and self._id(new.content()) == start.parent
                if unchanged:
                    packer.discard()
                    new.keep_base()
                else:
                    text = new.describe()
                    packer.finish()
        except OSError as error:
            raise InvalidInput(
                f"Cannot read {directory} for a snapshot: {error}. Fix that, then try again."
            ) from error
        snapshot = self._id(new.content())  # only now, since `describe` may read a file again
        added_bytes = packer.added_bytes
        if not unchanged:  # last, so that a manifest never names a pack that is yet to come
            added_bytes += self._objects.write(new_name(generation, f"{snapshot}.manifest"), text)
        tree.cache.save()
        return Taken(snapshot, *new.count(), added_bytes, tuple(tree.skipped))

    def restore(
        self,
        snapshot: str,
        directory: Path,
        progress: Progress | None = None,
        *,
        reread: bool = False,
        finish: Callable[[Path], object] | None = None,
    ) -> int:
        """The caller holds the directory lock. `reread` distrusts the stat cache, to find decay on the disk.

        `finish` is given the new state before it takes effect. It may replace the jar, or raise to stop.
        Returns how many bytes were fetched.
        """
        directory = Path(os.path.realpath(directory))
        fetched_before = self._objects.fetched_bytes
        finish_restore(directory)
        try:
            make_private_dir(directory)
            tree = Tree(directory)
            present = survey(tree, progress, reread=reread)
            if len(present) != len(tree.found) or self._id(content(present)) != snapshot:
                present = self._replace(snapshot, tree, present, progress, finish)
                tree = Tree(directory)
                present = [entry for entry in present if not (finish and entry.path == JAR)]
            elif finish:
                finish(directory)
            tree.remember(present)
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot restore snapshot {snapshot} to {directory}: {error}. Fix that, then try again."
            ) from error
        return self._objects.fetched_bytes - fetched_before

    def verify(self, snapshot: str, progress: Progress | None = None) -> None:
        """Read every byte. Raises `InvalidInput` unless the snapshot could be restored."""
        self._with_manifest(snapshot, lambda _, manifest: self._verify(manifest, progress))

    def collect(
        self, keep: set[str], *, older_than_s: float, confirm: Callable[[], object] | None = None
    ) -> int:
        """Delete what no snapshot in `keep` needs, and return the bytes freed.

        `keep` may be out of date, as it is for a fenced owner. So nothing is deleted that was begun after the
        newest snapshot in it, and an empty `keep` deletes nothing. That rule is fooled if a state in `keep`
        was dropped and then taken again. `confirm` closes the gap: it is called once the objects are listed,
        and raises if the caller has been fenced since it read `keep`.
        """
        written_before = time.time() - older_than_s
        listing = self._objects.listing()
        if confirm:
            confirm()
        born = {
            item.snapshot: item.generation for item in reversed(listing.values()) if item.snapshot in keep
        }
        horizon = max(born.values(), default=0)
        doomed = {
            name: item
            for name, item in listing.items()
            if item.snapshot not in keep
            and item.generation <= horizon
            and (item.blob.modified_at <= written_before or not older_than_s)
        }
        for name, item in listing.items():
            if doomed and item.snapshot and (item.snapshot in keep or item.generation > horizon):
                try:
                    needed = packs_named(self._objects.read(name, MAX_BYTES))
                except InvalidInput:  # another key or version may read it: spare all that it could name
                    needed = {
                        n for n, it in doomed.items() if not it.snapshot and it.generation <= item.generation
                    }
                for pack in needed:
                    doomed.pop(pack, None)
        self._objects.delete(sorted(doomed, key=lambda name: not doomed[name].snapshot))  # manifests first
        return sum(item.blob.size_bytes for item in doomed.values())

    def copy_to(self, other: "Snapshots", snapshot: str) -> None:
        """Copy what `other` lacks, then verify it there. Safe to repeat."""
        if other._key.fingerprint != self._key.fingerprint:
            raise WrongKey("Snapshots can only be copied under their own key. Set PROFILELEASE_KEY to it.")

        def copy(name: str, manifest: Manifest) -> None:
            there = other._objects.listing()
            for pack, size_bytes in manifest.packs.items():
                if pack not in there:
                    other._objects.write(pack, self._objects.read(pack, size_bytes))
            other._verify(manifest)
            if name not in there:
                other._objects.write(name, render(manifest))

        self._with_manifest(snapshot, copy)

    def _id(self, state: bytes) -> str:
        # Keyed, so it also proves authorship: anyone who knows the public key can make an age file.
        return self._key.digest(state)[:16]

    def _check_id(self, state: bytes, snapshot: str) -> None:
        if self._id(state) != snapshot:
            raise InvalidInput("Its manifest describes something else, so it was altered or replaced.")

    def _manifest(self, name: str, snapshot: str) -> Manifest:
        manifest = parse(self._objects.read(name, MAX_BYTES), self._fetch)
        self._check_id(content(manifest.entries), snapshot)
        return manifest

    def _as_base(self, name: str, snapshot: str, known: list[Part]) -> Base:
        """Every part is fetched and checked, but only those that are not `known` are read line by line."""
        manifest, texts = outline(self._objects.read(name, MAX_BYTES), self._fetch)
        parts = list(zip(manifest.parts or map(chunk_of, texts), texts, strict=True))
        by_chunk = {part.chunk: part for part in known}
        state = b"".join([(by_chunk.get(chunk) or summarise(text)).content for chunk, text in parts])
        self._check_id(state, snapshot)
        return Base(manifest.packs, dict(parts), manifest.places)

    def _with_manifest(self, snapshot: str, use: Callable[[str, Manifest], T]) -> T:
        """Try each manifest of `snapshot`, newest first."""
        failure = InvalidInput("It is not in this storage: is PROFILELEASE_SNAPSHOTS the same on every host?")
        for name, item in reversed(self._objects.listing().items()):
            if item.snapshot == snapshot:
                try:
                    return use(name, self._manifest(name, snapshot))
                except InvalidInput as error:
                    failure = error
        message = f"Cannot use snapshot {snapshot!a}, and nothing was changed. {failure}"
        if "`profilelease snapshots" not in message and not isinstance(failure, WrongKey):
            message += " `profilelease snapshots NAME` lists the others."
        raise type(failure)(message)

    def _base(self, parent: str | None, listing: dict[str, Stored], known: list[Part]) -> tuple[Base, bool]:
        """What a new snapshot may build on, and whether `parent` can stand for it unchanged."""
        manifests = []
        for name, item in listing.items():
            if parent and item.snapshot == parent:
                try:
                    manifests.append(self._as_base(name, parent, known))
                except WrongKey as error:  # going on would publish what no other host can open
                    raise WrongKey(f"Cannot build on snapshot {parent}. {error}") from None
                except InvalidInput:  # a damaged parent must not stop new snapshots
                    continue
        if not manifests:
            return Base(), False
        # Only the published manifest is safe from every collector. Not knowing which, trust what all share.
        packs = {
            pack: size_bytes
            for pack, size_bytes in manifests[0].packs.items()
            if pack in listing and all(pack in manifest.packs for manifest in manifests)
        }
        is_whole = any(each.packs.keys() <= listing.keys() for each in manifests)
        return msgspec.structs.replace(manifests[0], packs=packs), is_whole

    def _replace(
        self,
        snapshot: str,
        tree: Tree,
        present: list[Entry],
        progress: Progress | None,
        finish: Callable[[Path], object] | None,
    ) -> list[Entry]:
        if mounts := mounts_inside(tree.root):
            raise InvalidInput(
                f"Cannot restore {tree.root} while {mounts[0]} is mounted in it. Unmount that."
            )

        def attempt(_: str, manifest: Manifest) -> list[Entry]:
            try:
                build_draft(tree, present, manifest, partial(self._fetch, manifest), progress)
                if finish:
                    finish(tree.root / DRAFT)
                    if (jar := tree.root / DRAFT / JAR).exists():
                        copy_owner(tree.root.stat(), jar)
                install(tree.root)
            finally:
                finish_restore(tree.root)
            return manifest.entries

        return self._with_manifest(snapshot, attempt)

    def _fetch(self, manifest: Manifest, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, memoryview]]:
        by_pack = defaultdict(list)
        for chunk in chunks:
            by_pack[manifest.places[chunk].pack].append(chunk)
        try:
            for pack, opened in self._objects.read_each({pack: manifest.packs[pack] for pack in by_pack}):
                for chunk in by_pack[pack]:
                    data = memoryview(opened)[manifest.places[chunk].offset :][: chunk.size_bytes]
                    if chunk_of(data) != chunk:
                        raise InvalidInput(f"The object {pack} is corrupt: it does not match the manifest.")
                    yield chunk, data
        except WrongKey:  # the key opened the manifest, so this is damage, which must not stop new snapshots
            raise InvalidInput("A pack is corrupt: the key of its manifest does not open it.") from None

    def _verify(self, manifest: Manifest, progress: Progress | None = None) -> None:
        meter = Meter(progress, sum(chunk.size_bytes for chunk in manifest.places))
        for chunk, _ in self._fetch(manifest, manifest.places):
            meter.add(chunk.size_bytes)
