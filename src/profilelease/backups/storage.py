"""Choosing the snapshot storage that the settings name."""

from pathlib import Path

from profilelease.backups.blobs import Blobs, DiskBlobs
from profilelease.core.errors import InvalidInput
from profilelease.host import machine
from profilelease.settings import Settings


def open_blobs(settings: Settings) -> Blobs:
    """Touches neither disk nor network."""
    place = settings.snapshots
    if place is None:
        return DiskBlobs(settings.home / "snapshots")
    if place.startswith("s3://"):
        try:
            from profilelease.backups.s3 import S3Blobs
        except ModuleNotFoundError as error:
            raise InvalidInput(
                "PROFILELEASE_SNAPSHOTS names an S3 bucket, which needs the `s3` extra. "
                f"Run: {machine.install_command('s3')}"
            ) from error
        return S3Blobs(place)
    if "://" in place:
        raise InvalidInput(
            "PROFILELEASE_SNAPSHOTS is neither a folder nor s3://BUCKET/PREFIX. Set it to one."
        )
    folder = Path(place).expanduser().absolute()
    return DiskBlobs(folder, needs=folder.parent)
