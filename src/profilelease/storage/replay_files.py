"""The replay in the profile, where it outlives its guard, and sealed as one piece for the store."""

import contextlib
from pathlib import Path

import msgspec

from profilelease.browsers.layout import OWN_FOLDER
from profilelease.core.recovery.replay import Action, Frame, Replay
from profilelease.host.files import write_atomically
from profilelease.protocol.errors import InvalidInput
from profilelease.storage.crypto import Key

_MAGIC = b"profilelease replay 1\n"  # what earlier releases sealed for the store is a bare JPEG


class Scene(msgspec.Struct, frozen=True, omit_defaults=True):
    token: int
    url: str | None = None
    frames: tuple[Frame, ...] = ()
    actions: tuple[Action, ...] = ()
    # Of an earlier release, with the time of its host.
    screenshot: bytes | None = None
    screenshot_at: float = 0.0


class ReplayFiles:
    """Each image is written once, before the scene that names it, so a kill at any point leaves a whole replay.

    Nothing is synced, and nothing raises: evidence that cannot be written or read is merely absent. Writers hold
    the directory's kernel lock.
    """

    def __init__(self, directory: Path, key: Key) -> None:
        self._folder, self._key = directory / OWN_FOLDER, key

    def scene(self, token: int) -> Scene:
        """What the lease with `token` has left."""
        try:
            scene = msgspec.json.decode(self._read("scene.age") or b"", type=Scene)
        except msgspec.DecodeError:
            return Scene(token)
        return scene if scene.token == token else Scene(token)

    def replay(self, scene: Scene) -> Replay:
        found = {frame.image: self._read(_file_of(frame.image)) for frame in scene.frames}
        images = {name: image for name, image in found.items() if image}
        return Replay(tuple(frame for frame in scene.frames if frame.image in images), scene.actions, images)

    def add_image(self, image: bytes) -> str | None:
        """Returns its name, if it could be written."""
        name = self._key.digest(image)[:16]
        return name if self._write(_file_of(name), image) else None

    def save(self, scene: Scene, *, tidy: bool = False) -> None:
        """`tidy` removes the images that it does not name, an earlier lease's too."""
        if self._write("scene.age", msgspec.json.encode(scene)) and tidy:
            self._remove("frame-*", but={_file_of(frame.image) for frame in scene.frames})

    def remove(self) -> None:
        self._remove("scene.age*", but=set())
        self._remove("frame-*", but=set())

    def _read(self, name: str) -> bytes | None:
        try:
            return self._key.open((self._folder / name).read_bytes())
        except (OSError, InvalidInput):
            return None

    def _write(self, name: str, content: bytes) -> bool:
        try:
            write_atomically(self._folder / name, self._key.seal(content), durable=False)
        except OSError:
            return False
        return True

    def _remove(self, pattern: str, but: set[str]) -> None:
        with contextlib.suppress(OSError):
            for path in self._folder.glob(pattern):
                if path.name not in but:
                    path.unlink(missing_ok=True)


def _file_of(image: str) -> str:
    return f"frame-{image}.age"


def seal(key: Key, replay: Replay) -> bytes:
    return key.seal(_MAGIC + msgspec.msgpack.encode(replay))


def unseal(key: Key, sealed: bytes) -> Replay | bytes:
    """Bytes are an earlier release's screenshot."""
    content = key.open(sealed)
    if not content.startswith(_MAGIC):
        return content
    return msgspec.msgpack.decode(content.removeprefix(_MAGIC), type=Replay)
