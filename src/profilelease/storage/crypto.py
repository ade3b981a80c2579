"""The key: one age identity that seals cookie jars, screenshots and snapshots."""

import hmac
import re

import pyrage

from profilelease.host.files import create_once, make_private_dir
from profilelease.protocol.errors import InvalidInput
from profilelease.settings import Settings

# Searched for, so that the whole output of `age-keygen`, comments and all, is a valid key.
_IDENTITY = re.compile(r"(?:^|\r)[^#\r\n]*?(AGE-SECRET-KEY-1[0-9A-Z]+)", re.MULTILINE)


class WrongKey(InvalidInput):
    """The data may be sound, but this key does not open it."""


class Key:
    def __init__(self, text: str, source: str = "PROFILELEASE_KEY") -> None:
        """`text` holds exactly one age identity. `source` names it in errors, which never quote it."""
        try:
            (secret,) = _IDENTITY.findall(text)
            self._identity = pyrage.x25519.Identity.from_str(secret)
        except (ValueError, pyrage.IdentityError):
            raise InvalidInput(
                f"{source} must hold exactly one age identity (AGE-SECRET-KEY-1...), and does not. "
                "Put back the key that these profiles were made with, or make a first one with `age-keygen`."
            ) from None
        self._source = source
        self._recipient = self._identity.to_public()
        self._naming_key = hmac.digest(secret.encode(), b"profilelease names 1", "sha256")
        self.fingerprint: str = str(self._recipient)[:16]  # the start of `age-keygen -y`'s output

    def __repr__(self) -> str:
        return f"Key({self.fingerprint}...)"

    @classmethod
    def load(cls, settings: Settings) -> "Key":
        if settings.key is not None:
            return cls(settings.key)
        path = settings.home / "key"
        try:
            make_private_dir(settings.home)
            content = create_once(path, f"{pyrage.x25519.Identity.generate()}\n".encode())
        except OSError as error:
            raise InvalidInput(
                f"Cannot use the key file {path}: {error.strerror}. Fix that, or set PROFILELEASE_KEY."
            ) from error
        return cls(content.decode(errors="replace"), f"The key file {path}")

    def seal(self, data: bytes) -> bytes:
        sealed: bytes = pyrage.encrypt(data, [self._recipient])
        return sealed

    def open(self, sealed: bytes) -> bytes:
        try:
            data: bytes = pyrage.decrypt(sealed, [self._identity])
        except (pyrage.DecryptError, OSError) as error:
            if "No matching keys" in str(error):
                raise WrongKey(
                    f"This was sealed with another key. {self._source} holds {self.fingerprint}...; "
                    "set PROFILELEASE_KEY to the key that it was sealed with."
                ) from None
            raise InvalidInput(
                f"The sealed data is corrupt ({error}). "
                "Use another copy of it: `profilelease snapshots NAME` lists a profile's."
            ) from None
        return data

    def digest(self, data: bytes) -> str:
        """A name for `data` that tells nothing about it to anyone without the key."""
        return hmac.digest(self._naming_key, data, "sha256").hex()
