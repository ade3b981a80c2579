"""Builds the Dockerfile with buildah, runs the image, and orders through it. `make container` runs this.

It needs root, but no registry and no container runtime: the base is made with debootstrap, and each step runs
in a chroot. The images are kept in .tools/container.
"""

import contextlib
import json
import os
import subprocess
import tempfile
import urllib.request

import psutil

import profilelease
from tests.support.clients.tools import cdp, log_in, started
from tests.support.needs import ROOT
from tests.support.network.site import Site
from tests.support.systems.isolation import keep_to_loopback
from tests.support.waiting import until

FOLDER = ROOT / ".tools" / "container"
BUILDAH = ["buildah", "--root", FOLDER / "storage", "--runroot", FOLDER / "run"]
BASE, IMAGE = "localhost/bookworm", "localhost/profilelease"
URL = "http://127.0.0.1:8470"


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def buildah(*arguments):
    return output_of(*BUILDAH, *arguments)


def make_base():
    if f"{BASE} " in buildah("images"):
        return
    container = buildah("from", "scratch")
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", buildah("mount", container)], check=True)
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", "--disable-compression", container, BASE)


def build():
    options = ["--isolation", "chroot", "--layers", "--format", "docker", "--pull-never"]
    if trusted := os.environ.get("PIP_CERT"):  # for a machine that gets its packages from a mirror
        (settings := FOLDER / "pip.conf").write_text("[global]\ncert = /run/trusted.pem\n")
        options += ["--volume", f"{trusted}:/run/trusted.pem:ro", "--volume", f"{settings}:/etc/pip.conf:ro"]
    subprocess.run(
        [*BUILDAH, "build", *options, "--build-arg", f"BASE={BASE}", "-t", IMAGE, ROOT], check=True
    )


@contextlib.contextmanager
def serving(volume):
    """A new container on that volume, with the image's own command. Yields the prefix for another in it."""
    config = json.loads(buildah("inspect", "--type", "image", IMAGE))["OCIv1"]["config"]
    container = buildah("from", "--pull-never", IMAGE)
    (mounted,) = config["Volumes"]
    run = [*BUILDAH, "run", "--isolation", "chroot", "--cap-drop", "ALL", "--volume", f"{volume}:{mounted}"]
    run += ["--env", "PROFILELEASE_SANDBOX=off", container, "--"]  # a chroot allows no user namespaces
    try:
        with started(*run, *config["Entrypoint"], *config["Cmd"], "--allow-private") as outer:
            until(is_up, "the server", timeout_s=300)
            (init,) = [each for each in psutil.Process(outer.pid).children(True) if each.name() == "tini"]
            assert init.uids().effective == 10001
            yield run
            init.terminate()
            outer.wait(120)
    finally:
        buildah("rm", container)


def is_up():
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{URL}/healthz", timeout=30):
        return True


def order_through_two_containers(volume, shop):
    with serving(volume) as run:
        output_of(*run, "profilelease", "add", "shop-1")
        token = output_of(*run, "profilelease", "token", "create", "w", "--role=worker", "--profile=shop-1")
        os.environ.update(PROFILELEASE_SERVER=URL, PROFILELEASE_ACCESS_TOKEN=token)
        log_in(shop.url)
    with serving(volume), profilelease.acquire("shop-1", task="order-1") as lease, cdp(lease) as browser:
        page = browser.visit(f"{shop.url}/checkout?ref=order-1")
        until(lambda: "node" in str(browser.send("Runtime.evaluate", page, expression="document.forms[0]")))
        with lease.step("checkout", sensitive=True):
            browser.send("Runtime.evaluate", page, expression="document.forms[0].submit()")
            until(shop.orders, "the order")
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1")]


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    make_base()
    build()
    keep_to_loopback()
    with tempfile.TemporaryDirectory() as volume, Site() as shop:
        os.chown(volume, 10001, 10001)
        order_through_two_containers(volume, shop)
    print("The image served as user 10001, and a login made in one container placed an order in the next.")


if __name__ == "__main__":
    main()
