"""Places one order with a Firefox that the worker launches itself, and drives over WebDriver BiDi.

profilelease add fox-1 --browser firefox-esr
python examples/firefox_worker.py http://127.0.0.1:8000 fox-1 order-1042
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from websockets.sync.client import connect

import profilelease


def write_preferences(lease):
    """The gate's port is new with each lease, so this comes before each launch."""
    preferences = {
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": urlsplit(lease.proxy_url).port,
        # No way round the gate: not for DNS, loopback or WebRTC, nor once the gate has shut.
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.allow_hijacking_localhost": True,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "media.peerconnection.enabled": False,
        # A page that is restored after a crash could act before the worker asks.
        "browser.sessionstore.resume_from_crash": False,
        "browser.startup.page": 0,
    }
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
    Path(lease.user_data_dir, "user.js").write_text("".join(lines))


@contextlib.contextmanager
def firefox(lease):
    """Yields a function that sends one BiDi command to the first tab."""
    write_preferences(lease)
    command = ["firefox-esr", "--headless", "--remote-debugging-port=0", "--profile", lease.user_data_dir]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    url = next(line.split()[-1] for line in process.stderr if "WebDriver BiDi listening" in line)
    with connect(f"{url}/session", proxy=None) as socket:

        def send(method, **params):
            socket.send(json.dumps({"id": 1, "method": method, "params": params}))
            reply = json.loads(socket.recv(timeout=60))
            if reply["type"] == "error":
                raise RuntimeError(f"{method}: {reply['message']}")
            return reply["result"]

        send("session.new", capabilities={})
        tab = send("browsingContext.getTree")["contexts"][0]["context"]
        yield lambda method, **params: send(method, context=tab, target={"context": tab}, **params)
        send("browser.close")
    process.communicate(timeout=60)


def main(shop_url, profile, order_id):
    def pay():
        url = f"{shop_url}/checkout?{urlencode({'ref': order_id})}"
        tab("browsingContext.navigate", url=url, wait="complete")
        tab("script.evaluate", expression="document.forms[0].submit()", awaitPromise=False)
        wait_for_url(tab, f"{shop_url}/orders")

    def order_exists():
        tab("browsingContext.navigate", url=f"{shop_url}/orders", wait="complete")
        text = tab("script.evaluate", expression="document.body.innerText", awaitPromise=False)["result"][
            "value"
        ]
        if "Logged in as" not in text:  # a guest sees no order either
            raise RuntimeError("The shop did not show this account's orders.")
        return order_id in text.split()

    with profilelease.acquire(profile, task=order_id, wait=60) as lease, firefox(lease) as tab:
        lease.once("checkout", pay, check=order_exists)


def wait_for_url(tab, url, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while tab("browsingContext.getTree")["contexts"][0]["url"] != url:
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"The tab did not reach {url}.")
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
