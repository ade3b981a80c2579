"""What a recoverer makes of the files that a guard left, an earlier release's too, and what the API then gives."""

import base64
import json
import time

import pytest

from profilelease.core.leasing import leases
from profilelease.core.recovery.incidents import Ending
from profilelease.core.recovery.replay import Frame, Occasion
from profilelease.core.states import Cause
from profilelease.host.files import make_private_dir
from profilelease.services import console_views, stored_replay
from profilelease.services.context import Fleet
from profilelease.services.recovery import gather_evidence, lapsed_leases
from profilelease.storage.replay_files import ReplayFiles, Scene
from tests.support.product import histories, stores
from tests.support.serving.console import Console


@pytest.fixture
def fleet():
    stores.add("p")
    with Fleet() as fleet:
        yield fleet


@pytest.fixture
def folder(fleet):
    make_private_dir(folder := fleet.directory(fleet.store.read("p").profile) / ".profilelease")
    return folder


def recoverer(fleet, token):
    return lapsed_leases.quarantine(fleet, "p", token, Ending(Cause.GUARD_CRASHED))


def test_the_scene_of_an_earlier_releases_guard_is_one_frame(fleet, folder):
    token, image = histories.grant(fleet, "p", "t"), base64.b64encode(b"JPEG").decode()
    scene = {
        "token": token,
        "url": "https://a.test/",
        "screenshot": image,
        "screenshot_at": time.time() - 600,
    }
    (folder / "scene.age").write_bytes(fleet.key.seal(json.dumps(scene).encode()))
    with recoverer(fleet, token) as holder:
        seen = gather_evidence._store_replay(holder, held=True)

    assert (seen.last_url, seen.screenshot_age_s) == ("https://a.test/", pytest.approx(600, abs=100))
    assert stored_replay.screenshot(fleet, fleet.store.read("p").incident) == b"JPEG"


def test_a_damaged_frame_costs_no_other_and_a_second_recoverer_loses_nothing(fleet, folder):
    token, files = histories.grant(fleet, "p", "t"), ReplayFiles(folder.parent, fleet.key)
    names = [files.add_image(image) for image in (b"one", b"two", b"three")]
    frames = tuple(Frame(time.time() - 60, Occasion.PAGE, None, name, 3) for name in names)
    files.save(Scene(token, "https://a.test/", frames))
    (folder / f"frame-{names[1]}.age").write_bytes(b"")  # as after a loss of power
    with recoverer(fleet, token) as holder:
        first, second = (gather_evidence._store_replay(holder, held=True) for _ in range(2))

    assert first == second
    assert list(stored_replay.read(fleet, fleet.store.read("p").incident).images.values()) == [
        b"one",
        b"three",
    ]
    assert not list(folder.glob("frame-*"))


def test_an_earlier_releases_incident_has_one_frame_in_the_api_and_on_its_page(fleet):
    token = histories.grant(fleet, "p", "t")
    histories.apply(fleet, "p", token, leases.save_screenshot, token, fleet.key.seal(b"JPEG"))
    incident = histories.crash(fleet, "p", token, screenshot_age_s=3)
    path = f"/api/v1/incidents/{incident.id}"
    with Console() as console:
        client = console.client("viewer")
        (frame,) = client.get(f"{path}/replay").json()["frames"]
        assert client.get(frame["image"]).content == client.get(f"{path}/screenshot").content == b"JPEG"
        assert [client.get(f"{path}/frames/{n}").status_code for n in (0, -1, 2, "x")] == [404, 404, 404, 400]
        assert frame["image"] in console.signed_in("viewer").get(f"/incidents/{incident.id}").text


def test_a_damaged_replay_leaves_the_timeline(fleet):
    token = histories.grant(fleet, "p", "t")
    histories.apply(fleet, "p", token, leases.save_screenshot, token, b"not sealed")
    story = console_views.story(fleet, histories.crash(fleet, "p", token))
    assert (story.entries[-1].kind, story.opens_at) == ("decided", None)
