"""Tabs that can run no script. The worker's tab becomes `other`, and it gets a new `page`."""

# Playwright can neither crash a tab at its own address, nor use one that has crashed.
_ON_TAB = """import json, websockets.sync.client
def on_tab(*calls):
    with websockets.sync.client.connect(lease.cdp_url, proxy=None) as cdp:
        def until(wanted):
            while wanted not in (message := cdp.recv(60)): pass
            return json.loads(message)
        attach = {'targetId': tab, 'flatten': True}
        cdp.send(json.dumps({'id': 0, 'method': 'Target.attachToTarget', 'params': attach}))
        session = until('"result"')['result']['sessionId']
        for number, (method, params, wanted) in enumerate(calls, 1):
            cdp.send(json.dumps({'id': number, 'method': method, 'params': params, 'sessionId': session}))
            until(wanted)
tab = context.new_cdp_session(page).send('Target.getTargetInfo')['targetInfo']['targetId']"""


def crash(worker):
    worker.do(_ON_TAB)
    worker.do("on_tab(('Page.crash', {}, 'Inspector.targetCrashed')); other, page = page, context.new_page()")


def reload_crashed(worker, then):
    """`then` is a script for its new page."""
    calls = [
        ("Page.reload", {}, '"id":1,'),
        ("Page.enable", {}, '"id":2,'),
        ("Runtime.evaluate", {"expression": then}, '"id":3,'),
    ]
    worker.do("on_tab(*calls)", calls=calls)


def open_dialog(worker, script="alert()"):
    """It stays open, as `dialog`."""
    worker.do(
        """page.on('dialog', lambda dialog: None)
with page.expect_event('dialog') as opened: page.evaluate(f'setTimeout(() => {{ {script} }})')
dialog, other, page = opened.value, page, context.new_page()""",
        script=script,
    )
