"""Tabs that can run no script. Each function leaves the worker's tab as `other`, and gives it a new `page`."""

# Playwright would wait for the reply, which never comes. A visit to chrome://crash would change the tab's address.
_CRASH = """import json, websockets.sync.client
tab = context.new_cdp_session(page).send('Target.getTargetInfo')['targetInfo']['targetId']
with page.expect_event('crash', timeout=60_000), websockets.sync.client.connect(lease.cdp_url, proxy=None) as cdp:
    cdp.send(json.dumps({'id': 1, 'method': 'Target.attachToTarget', 'params': {'targetId': tab, 'flatten': True}}))
    while 'result' not in (reply := json.loads(cdp.recv(30))): pass
    cdp.send(json.dumps({'id': 2, 'method': 'Page.crash', 'sessionId': reply['result']['sessionId']}))
    while json.loads(cdp.recv(60)).get('method') != 'Inspector.targetCrashed': pass
other, page = page, context.new_page()"""


def crash(worker):
    worker.do(_CRASH)


def open_dialog(worker, script="alert()"):
    """It stays open, as `dialog`."""
    worker.do(
        """page.on('dialog', lambda dialog: None)
with page.expect_event('dialog') as opened: page.evaluate(f'setTimeout(() => {{ {script} }})')
dialog, other, page = opened.value, page, context.new_page()""",
        script=script,
    )
