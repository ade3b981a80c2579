from tests.support.backups import blobs, key, profile, snapshots, storage  # noqa: F401
