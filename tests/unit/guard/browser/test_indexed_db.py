from profilelease.guard.login.storage_copies import IndexedDbCopies

ORIGIN, ON_DISK = "https://shop.example", "https_shop.example_0"


def test_a_copy_on_its_thread_survives_a_visit_that_is_half_noted(tmp_path):
    log = tmp_path / "IndexedDB" / f"{ON_DISK}.indexeddb.leveldb" / "000003.log"
    log.parent.mkdir(parents=True)
    log.write_bytes(b"a token")
    copies, listed = IndexedDbCopies(tmp_path, {}), IndexedDbCopies._list
    copies.watch(ORIGIN)

    def list_during_a_visit(origin):
        copies._scanned.pop(origin, None)  # as `watch` does, just before it puts the origin last
        return listed(copies, origin)

    copies._list = list_during_a_visit
    copies.copy()
    assert list(copies.files) == [ON_DISK]
