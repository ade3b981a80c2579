"""JavaScript that makes a page write."""

import json


def post(path, body="", **options):
    return f"fetch('{path}', {json.dumps({'method': 'POST', 'body': body, **options})}).then(answer => answer.ok)"


def post_fields(path, **fields):
    return f"fetch('{path}', {{method: 'POST', body: new URLSearchParams({json.dumps(fields)})}}).then(a => a.ok)"


def form(path, target=""):
    return f"""document.body.appendChild(Object.assign(document.createElement('form'),
        {{method: 'post', action: '{path}', target: '{target}'}})).submit()"""


def socket_says(text):
    return f"""new Promise(async done => {{
        const url = `ws://${{location.host}}/socket`
        window.line ??= await new Promise(ok => new WebSocket(url).onopen = event => ok(event.target))
        line.onmessage = () => done()
        line.send('{text}')
    }})"""


def outcome_of(script):
    """Resolves to whether the request was answered."""
    return f"{script}.then(() => true, () => false)"
