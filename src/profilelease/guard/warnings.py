"""Warnings for the worker's log, some of which go to the trail too."""

from profilelease.core import leases
from profilelease.guard.store_writer import StoreWriter

MAX_UNTOLD = 20


class Warnings:
    def __init__(self, store_writer: StoreWriter) -> None:
        self._store_writer = store_writer
        self._untold: list[str] = []
        self._given: set[str] = set()

    def tell_worker(self, text: str) -> None:
        """With the next reply that it gets."""
        if len(self._untold) < MAX_UNTOLD:
            self._untold.append(text)

    def take(self) -> list[str]:
        taken, self._untold = self._untold, []
        return list(dict.fromkeys(taken))

    async def give(self, kind: str, text: str, **detail: object) -> None:
        """To both, and once in a lease for each `kind` of event."""
        if kind not in self._given:
            self._given.add(kind)
            self.tell_worker(text)
            await self._store_writer.commit(leases.record_event, kind, {**detail, "warning": text})
