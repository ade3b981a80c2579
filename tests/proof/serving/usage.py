"""What a server uses between two rounds of work, and whether that stays flat."""

import contextlib
from typing import NamedTuple

import psutil

from profilelease.services.context import Fleet

# The tasks and the trail, with the incidents and the answers that belong to it, and what indexes those.
GROWING = {"tasks", "events", "incidents", "reviews", "approvals", "search_terms"}
# These fill up slowly, to the bounds that three profiles and one person have.
MOST_ROWS = {"snapshots": 60, "screenshots": 90, "form_results": 100, "tallies": 100}
# A thread pool and the connections that are kept alive breathe. A leak of one in each round soon passes these.
SLACK = {"memory_mb": 8, "descriptors": 4, "threads": 4, "processes": 0, "temporary_files": 0}


class Usage(NamedTuple):
    memory_mb: int
    descriptors: int
    threads: int
    processes: int  # beside the server
    temporary_files: int
    store_kb: int
    snapshots_kb: int
    rows: dict

    def __str__(self):
        return ", ".join(f"{name} {value}" for name, value in self._asdict().items() if name != "rows")


def others(server_pid, temporary):
    """The server's children and their orphans, which all have its TMPDIR."""
    found = psutil.Process(server_pid).children(recursive=True)
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if each.pid != server_pid and each.environ().get("TMPDIR") == str(temporary):
                found.append(each)
    return set(found)


def measure(server_pid, home, temporary):
    server = psutil.Process(server_pid)
    with Fleet() as fleet:
        store = fleet.store
        tables = store.column("SELECT name FROM sqlite_master WHERE type = 'table'")
        rows = {table: store.value(f"SELECT count(*) FROM {table}") for table in tables}
        store_kb = store.value("PRAGMA page_count") * store.value("PRAGMA page_size") >> 10
    files = [*temporary.rglob("*"), *home.glob("run/*"), *home.glob("screenshots/*"), *home.rglob("*.new")]
    return Usage(
        memory_mb=server.memory_info().rss >> 20,
        descriptors=server.num_fds(),
        threads=server.num_threads(),
        processes=len(others(server_pid, temporary)),
        temporary_files=len(files),
        store_kb=store_kb,
        snapshots_kb=sum(each.stat().st_size for each in home.glob("snapshots/**/*") if each.is_file()) >> 10,
        rows=rows,
    )


def growth(samples):
    """The least of the last quarter against the most of the first, in which caches fill."""
    quarter = max(len(samples) // 4, 1)
    first, last = samples[:quarter], samples[-quarter:]
    problems = [
        f"{name} grew from {before} to {after}"
        for name, slack in SLACK.items()
        if (after := min(getattr(each, name) for each in last))
        > (before := max(getattr(each, name) for each in first)) + slack
    ]
    return problems + [
        f"the table {table} grew to {count} rows"
        for table, count in last[-1].rows.items()
        if table not in GROWING and count > MOST_ROWS.get(table, max(each.rows[table] for each in first))
    ]
