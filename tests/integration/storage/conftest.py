from tests.support.files.backups import blobs, key, profile, snapshots, storage  # noqa: F401
