"""Blobs in an S3 bucket. The endpoint and credentials come from the usual AWS_* variables."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.storage.blobs import Blob, too_large

TIMEOUT_S = 20  # for one request. It is sent once more, and both fit in a guard's 60 s without progress
RETRIES = 3  # after other failures, within TIMEOUT_S
DELETES_AT_ONCE = 16

T = TypeVar("T")

_URL = re.compile(r"s3://([\w.-]+)((?:/[^/?#\x00-\x1f]+)*)/*")
# Each row is a set of variables that together name a source of credentials.
_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")


class S3Blobs:
    def __init__(self, url: str, *, timeout_s: float = TIMEOUT_S) -> None:
        parts = _URL.fullmatch(url)
        if not parts:  # not quoted: a malformed URL may hold a password
            raise InvalidInput(
                "PROFILELEASE_SNAPSHOTS is not of the form s3://BUCKET/PREFIX. "
                "Correct it, and put credentials and the endpoint in the AWS_* variables."
            )
        self._url = url
        if not any(all(map(os.environ.get, names)) for names in _CREDENTIALS):
            raise StoreUnavailable(
                f"There are no credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_METADATA_ENDPOINT to use this machine's role."
            )
        endpoints = map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))
        endpoint = next(filter(None, endpoints), "https://")
        if not endpoint.startswith(("http://", "https://")):
            raise InvalidInput(
                "The S3 endpoint has no scheme. Start AWS_ENDPOINT_URL with https:// or http://."
            )
        timeout = timedelta(seconds=timeout_s)
        with self._reaching():
            self._store = S3Store(
                parts[1],
                prefix=parts[2].lstrip("/") or None,
                # The library's last resort is the cloud's metadata address. Leave it none to call.
                metadata_endpoint=os.environ.get("AWS_METADATA_ENDPOINT") or "none://unset",
                disable_bulk_delete=True,  # Google's and Alibaba's services have none
                client_options={"timeout": timeout, "allow_http": endpoint.startswith("http://")},
                retry_config={"max_retries": RETRIES, "retry_timeout": timeout},
            )

    def put(self, path: str, data: bytes) -> None:
        with self._reaching():
            _again_after_timeout(lambda: self._store.put(path, data, use_multipart=False))

    def get(self, path: str, *, limit_bytes: int = 64 << 20) -> bytes | None:
        def get() -> bytes:
            answer = self._store.get(path)
            if answer.meta["size"] > limit_bytes:
                raise too_large(path, limit_bytes)
            return bytes(answer.bytes())

        with self._reaching(absent_ok=True):
            return _again_after_timeout(get)
        return None

    def list(self, folder: str) -> Sequence[Blob]:
        with self._reaching():
            return [
                Blob(meta["path"].rpartition("/")[2], meta["size"], meta["last_modified"].timestamp())
                for meta in _again_after_timeout(lambda: self._store.list_with_delimiter(folder))["objects"]
            ]

    def delete(self, paths: Sequence[str]) -> None:
        def delete(path: str) -> None:
            with self._reaching(absent_ok=True):  # Amazon says nothing of a missing object, but Google does
                _again_after_timeout(lambda: self._store.delete(path))

        with ThreadPoolExecutor(DELETES_AT_ONCE) as pool:
            list(pool.map(delete, paths))  # a failure cancels those that have not begun

    @contextlib.contextmanager
    def _reaching(self, *, absent_ok: bool = False) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if isinstance(error, InvalidInput):
                raise
            if absent_ok and isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
                return
            # Never the library's own text: a server's refusal can repeat the session token.
            raise StoreUnavailable(f"Cannot use {self._url}: {_explain(error)}") from None


def _again_after_timeout(request: Callable[[], T]) -> T:
    """Each of ours is safe to repeat. The library would never repeat a DELETE."""
    try:
        return request()
    except (BaseError, OSError) as error:
        if not _timed_out(error):
            raise
    return request()


def _timed_out(error: Exception) -> bool:
    return bool(re.search("timed ?out", str(error), re.IGNORECASE))


def _explain(error: Exception) -> str:
    text = str(error)
    found = re.search(r"<Code>(\w{1,64})</Code>", text) or re.search(r"status code: (\d{3})", text)
    code = found[1] if found else None
    if code == "NoSuchBucket":
        return "the bucket does not exist. Create it, or correct PROFILELEASE_SNAPSHOTS."
    if code in _WRONG_REGION or "redirect without LOCATION" in text:
        region = re.search(r"<Region>([a-z0-9-]{1,32})</Region>", text)
        return f"the bucket is in another region. Set AWS_REGION to {region[1] if region else 'that region'}."
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or re.search(
        "status code: 40[13]", text
    ):
        return (
            f"it refused the credentials ({code}). Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "this machine's clock, and the right to list, get, put and delete there."
        )
    if code:
        return f"it answered {code}. Check the service and AWS_REGION, then try again."
    if _timed_out(error):
        return "it did not answer in time. Check the service and the network, then try again."
    if "certificate" in text.lower():
        return "its TLS certificate is not trusted. Check AWS_ENDPOINT_URL, or set SSL_CERT_FILE."
    return "it cannot be reached. Check the service and the AWS_* variables, then try again."
