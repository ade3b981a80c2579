"""What both ends of a remote lease know about its uploads and downloads."""

from typing import Any

CHUNK_BYTES = 2 << 20
MAX_PART_BYTES = 90 << 20  # of an upload, in one request. Some proxies take no more than 100 MB
MEDIA_TYPE, SIZE_HEADER = "application/octet-stream", "ProfileLease-Size"
MAX_BYTES = 1 << 30  # that a lease keeps on the server at one time, uploads and downloads together
MAX_FILES = 1000
UPLOAD_PREFIX = "/profilelease-uploads/"  # such a name looks absolute, so tools pass it on unchanged

SETS_DOWNLOADS = ("Browser.setDownloadBehavior", "Page.setDownloadBehavior")
NAMES_FILES = ("DOM.setFileInputFiles", "Input.dispatchDragEvent")


def part_with_files(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """The object in which a call of `NAMES_FILES` has its list `files`, if it has one."""
    part = params.get("data") if method == "Input.dispatchDragEvent" else params
    return part if isinstance(part, dict) else {}
