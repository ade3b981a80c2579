"""What became of the console's forms, sealed, so that any server can show it. People and pages are named by digests."""

from profilelease.store.store import Store


def put(
    store: Store, key: str, person: str, data_page: str, sealed: bytes, *, life_s: float, most: int
) -> None:
    """The `person` keeps their newest `most`."""
    now = store.now()
    newest = "SELECT id FROM form_results WHERE person = ? ORDER BY expires_at DESC LIMIT ?"
    store.database.commit(
        [
            (
                "INSERT INTO form_results VALUES (?, ?, ?, ?, ?)",
                (key, person, data_page, now + life_s, sealed),
            ),
            (
                f"DELETE FROM form_results WHERE expires_at <= ? OR (person = ? AND id NOT IN ({newest}))",
                (now, person, person, most),
            ),
        ]
    )


def get(store: Store, key: str) -> bytes | None:
    return store.value("SELECT sealed FROM form_results WHERE id = ?", key)


def latest_with_data(store: Store, person: str, page: str) -> bytes | None:
    sql = (
        "SELECT sealed FROM form_results WHERE person = ? AND data_page = ? ORDER BY expires_at DESC LIMIT 1"
    )
    return store.value(sql, person, page)
