"""How a process is named, and what can be known about it."""

from enum import StrEnum

from msgspec import Struct


class ProcessId(Struct, frozen=True):
    """Names one process for ever: a pid alone is reused, and means nothing in another namespace."""

    boot_id: str
    pid_namespace: int
    pid: int
    start_ticks: int


class Liveness(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    DEAD = "dead"
    UNKNOWN = "unknown"
