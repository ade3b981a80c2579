"""Pages whose button sends a write, and sites that fail it."""

import socket

from examples.shop import Response
from tests.support.product import stores

PAY = "lease.step('pay', sensitive=True)"
CLICK = "page.click('button'); page.wait_for_function('window.over')"
CORS = {"Access-Control-Allow-Origin": "*"}


def button(shop, script, path="/app"):
    """A page that runs `script` on a click, and sets `over` however that ends."""
    shop.serve(
        path,
        "<button>Go</button><script>const post = (url, body = 'a', headers = {}) => "
        "fetch(url, {method: 'POST', body, headers});"
        "document.querySelector('button').onclick = async () => { window.over = false;"
        f"try {{ {script} }} catch {{}} window.over = true }}</script>",
    )


def answers(shop, path, *statuses, acts_on=(200,)):
    """The site answers with each status in turn, and then with the last. Returns the list of its effects."""
    effects, left = [], list(statuses)

    def answer(request):
        status = left.pop(0) if len(left) > 1 else left[0]
        if status in acts_on:
            effects.append(request.body.decode())
        return Response("", status, CORS)

    shop.routes["POST", path] = answer
    return effects


def nowhere(host="127.0.0.1"):
    """The URL of a port at which nothing listens."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"http://{host}:{free.getsockname()[1]}"


def other_site(shop):
    return shop.url.replace("127.0.0.1", "localhost")


def is_done(task="order-1"):
    return any(event.kind == "done" and event.task == task for event in stores.trail("shop-1"))


def state():
    return stores.profile("shop-1").state
