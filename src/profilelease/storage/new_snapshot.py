"""A snapshot in the making: it stores what its base lacks, and passes over each section that has not changed."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from profilelease.protocol.errors import InvalidInput
from profilelease.storage.manifest import (
    MAX_WHOLE_BYTES,
    PACK_BYTES,
    Chunk,
    Entry,
    Manifest,
    Part,
    Place,
    check_paths,
    check_size,
    chunk_of,
    content,
    cut_into_parts,
    lines,
    places_in,
    render,
    summarise,
)
from profilelease.storage.objects import Packer
from profilelease.storage.stat_cache import Section
from profilelease.storage.tree import Meter, Progress, Tree

LEAST_USED_SHARE = 0.25  # of a pack. Below it, a new snapshot stores those chunks again and lets the pack go.
PACKS_OF_PARTS = 6  # that a manifest may inherit, beyond those that its size needs. Each is read with it.


class Base(msgspec.Struct, frozen=True):
    """What a new snapshot may build on."""

    packs: dict[str, int] = {}  # no other may be used, whatever the rest names
    texts: dict[Chunk, bytes] = {}  # the lines of each part
    part_places: dict[Chunk, Place] = {}


class NewSnapshot:
    def __init__(self, tree: Tree, base: Base, packer: Packer, progress: Progress | None) -> None:
        """Reads the files that have changed, and packs their new chunks."""
        self._tree, self._base, self._packer = tree, base, packer
        self._meter = Meter(progress, tree.size_bytes)
        self._sections = tree.cache.sections
        self._places: dict[Chunk, Place] = {}  # in the base, of chunks that the sections below may have
        self._entries: dict[Section, list[Entry]] = {}  # of those that are described anew
        changed = [section for section in self._sections if not self._is_in_base(section)]
        kept = {part.chunk for section in set(self._sections).difference(changed) for part in section.parts}
        self._learn_places(base.texts.keys() - kept)
        self._entries = {section: self._read(section) for section in changed}
        self._meter.finish()

    def content(self) -> bytes:
        return b"".join(
            content(self._entries[section])
            if section in self._entries
            else b"".join([part.content for part in section.parts])
            for section in self._sections
        )

    def count(self) -> tuple[int, int]:
        """The files, and their bytes."""
        parts = self._kept_parts()
        sizes = [entry.size_bytes for entry in self._new_entries() if entry.chunks is not None]
        return (
            len(sizes) + sum(part.files for part in parts),
            sum(sizes) + sum(sum(part.used_bytes.values()) for part in parts),
        )

    def describe(self) -> bytes:
        """Pack all else that the manifest needs, and return it."""
        self._repack()
        texts, places = self._base.texts.copy(), self._places | self._packer.places
        for section, entries in self._entries.items():
            cut = [(summarise(text), text) for text in cut_into_parts(lines(entries, places))]
            texts.update((part.chunk, text) for part, text in cut)
            self._tree.cache.remember(section, entries, tuple(part for part, _ in cut))
        parts = [part for section in self._sections for part in section.parts]
        packs = {pack for part in parts for pack in part.used_bytes}
        if (size_bytes := sum(part.chunk.size_bytes for part in parts)) <= MAX_WHOLE_BYTES:
            text = render(Manifest([], {}, self._sized(packs))) + b"".join(texts[p.chunk] for p in parts)
            self._check_restorable(len(text))
            return text
        chunks = tuple(part.chunk for part in parts)
        places = self._store_parts({chunk: texts[chunk] for chunk in chunks}, size_bytes)
        text = render(Manifest([], places, self._sized(packs | {p.pack for p in places.values()}), chunks))
        self._check_restorable(len(text) + size_bytes)
        return text

    def keep_base(self) -> None:
        """Instead of `describe`, if the base is this very state."""
        for section, entries in self._entries.items():
            self._tree.cache.remember(section, entries, section.parts)

    def _is_in_base(self, section: Section) -> bool:
        return bool(section.parts) and all(
            part.chunk in self._base.texts and part.used_bytes.keys() <= self._base.packs.keys()
            for part in section.parts
        )

    def _kept_parts(self) -> list[Part]:
        return [part for section in self._sections if section not in self._entries for part in section.parts]

    def _new_entries(self) -> list[Entry]:
        return [entry for entries in self._entries.values() for entry in entries]

    def _learn_places(self, parts: Iterable[Chunk]) -> None:
        for part in parts:
            found = places_in(self._base.texts[part])
            self._places.update((chunk, place) for chunk, place in found if place.pack in self._base.packs)

    def _read(self, section: Section) -> list[Entry]:
        tree, known, entries = self._tree, self._tree.cache.chunks_in(section), []
        for path in section.paths:
            chunks = known.get(path)
            if not tree.is_folder(path) and not (chunks and all(chunk in self._places for chunk in chunks)):
                chunks = tuple(map(self._store, tree.read(path)))
            entries.append(tree.entry(path, chunks))
        return entries

    def _store(self, data: bytes) -> Chunk:
        chunk = chunk_of(data)
        if chunk not in self._places:
            self._packer.add(chunk, data)
        self._meter.add(len(data))
        return chunk

    def _repack(self) -> None:
        """Without this, each small file that never changes again would pin a whole pack for good."""
        inherited = {chunk for entry in self._new_entries() for chunk in entry.chunks or ()}
        used_bytes = _used_bytes(inherited, self._places)
        for part in self._kept_parts():
            for pack, size_bytes in part.used_bytes.items():
                used_bytes[pack] += size_bytes
        if not (sparse := self._sparse(used_bytes)):
            return
        for section in self._sections:
            if section not in self._entries and any(
                sparse & part.used_bytes.keys() for part in section.parts
            ):
                self._learn_places(part.chunk for part in section.parts)
                self._entries[section] = self._read(section)
        for entry in self._new_entries():
            for offset, chunk in entry.spans():
                movable = chunk in self._places and self._places[chunk].pack in sparse
                if movable and (data := self._tree.read_chunk(entry.path, offset, chunk)):
                    self._packer.add(chunk, data)

    def _sparse(self, used_bytes: Counter[str]) -> set[str]:
        return {pack for pack, used in used_bytes.items() if used < self._base.packs[pack] * LEAST_USED_SHARE}

    def _store_parts(self, texts: dict[Chunk, bytes], size_bytes: int) -> dict[Chunk, Place]:
        """In packs of their own, so that reading a manifest fetches no file."""
        self._packer.end_pack()
        old = {
            part: place for part, place in self._base.part_places.items() if place.pack in self._base.packs
        }
        used_bytes = _used_bytes(texts, old)
        most_used = used_bytes.most_common(PACKS_OF_PARTS + size_bytes // PACK_BYTES)
        kept = {pack for pack, _ in most_used} - self._sparse(used_bytes)
        for part, text in texts.items():
            if part not in old or old[part].pack not in kept:
                self._packer.add(part, text)
        return {part: self._packer.places.get(part) or old[part] for part in texts}

    def _sized(self, packs: set[str]) -> dict[str, int]:
        sizes = self._base.packs | self._packer.packs
        return {pack: sizes[pack] for pack in sorted(packs)}

    def _check_restorable(self, size_bytes: int) -> None:
        try:
            check_size(size_bytes)
            check_paths(self._new_entries())
        except InvalidInput as error:
            raise InvalidInput(
                f"A snapshot of {self._tree.root} could not be restored, so none was taken. {error} "
                "Move out what is not the browser's."
            ) from None


def _used_bytes(chunks: Iterable[Chunk], places: dict[Chunk, Place]) -> Counter[str]:
    used_bytes: Counter[str] = Counter()
    for chunk in chunks:
        if place := places.get(chunk):
            used_bytes[place.pack] += chunk.size_bytes
    return used_bytes
