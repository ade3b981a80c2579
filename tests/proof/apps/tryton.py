"""Tryton, a single-page business application. Every read and write is a JSON-RPC POST to one URL.

The writing job adds a party to the address book.
"""

import json
import os
from urllib.parse import quote

from tests.proof.apps.application import PASSWORD, Application
from tests.proof.apps.processes import run, serving
from tests.support.network.loopback import listens

CONFIG = """
[database]
uri = sqlite://
path = {folder}
[web]
listen = 127.0.0.1:{port}
root = /usr/share/tryton-sao/www
num_proxies = 1
[bus]
allow_subscribe = True
"""
# A list shows nothing both while it loads and when it is empty. Every search also finds this party.
LANDMARK = "Head office"


class Tryton(Application):
    name = "tryton"
    idle_pages = ("/#books/model/party.party",)
    action = b"model.party.party.create"
    # Its reads, the state of its views, and its long poll.
    harmless = (
        r"POST \S* model\.[\w.]+\.(read|resources|(search|get|list|on_change|autocomplete)\w*|\w+_get)"
        r"|POST \S* model\.ir\.ui\.view_tree_state\.set|POST \S*/bus"
    )

    def serve(self):
        config, password = self.folder / "trytond.conf", self.folder / "password"
        config.write_text(CONFIG.format(folder=self.folder, port=self.port))
        password.write_text(PASSWORD)
        (self.folder / "books.sqlite").touch()
        options = ["--config", config, "--database", "books"]
        install = ["--update", "party", "--activate-dependencies", "--email", "admin@example.com"]
        run("trytond-admin", *options, *install, env=os.environ | {"TRYTONPASSFILE": str(password)})
        for change in (
            "UPDATE ir_module_config_wizard_item SET state = 'done'",
            'DELETE FROM "res_user-ir_action"',  # the wizard that greets the first login
            f"INSERT INTO party_party (name, code, active, create_date) VALUES ('{LANDMARK}', 'HQ', 1, datetime())",
        ):
            self.ask_sqlite("books.sqlite", change)
        return serving(["trytond", *options], self.folder / "tryton.log", lambda: listens(self.port))

    def times_done(self, ref):
        return self.ask_sqlite("books.sqlite", "SELECT count(*) FROM party_party WHERE name = ?", ref)[0][0]

    def log_in(self, page):
        page.goto("/#books")
        page.wait_for_selector("input#database[readonly]")
        page.fill("#login", "admin")
        page.keyboard.press("Enter")
        page.fill("#ask-dialog-entry", PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_selector("#menu >> text=Administration")

    def read(self, page):
        self._search(page, LANDMARK)
        page.dblclick(f"#tabs td >> text={LANDMARK}")
        page.wait_for_function(
            "name => document.querySelector('#tabs input[name=name]')?.value == name", arg=LANDMARK
        )

    def prepare(self, page, ref, repeatable):
        self._search(page, ref)

    def fill_in(self, page, ref):
        if "party.party" not in page.url:
            self._search(page, ref)
        with _calling(page, "model.party.address.default_get"):  # until then, the form is the old record's
            page.click("#tabs button#new_")
        page.locator("#tabs input[name=name]").first.fill(ref)

    def press(self, page):
        page.click("#tabs button#save")

    def press_again(self, page):
        page.click(".modal.in .btn-primary")  # the error's dialog
        self.press(page)

    def wait_for_confirmation(self, page, ref):
        page.wait_for_selector("text=Record saved")

    def went_through(self, page, ref):
        self._search(page, ref)
        return page.locator(f"#tabs td >> text={ref}").count() > 0

    def _search(self, page, name):
        domain = quote(json.dumps([["name", "in", [name, LANDMARK]]]))
        page.goto("about:blank")  # a new fragment alone would not load the page again
        page.goto(f"/#books/model/party.party;domain={domain}")
        page.wait_for_selector(f"#tabs td >> text={LANDMARK}")


def _calling(page, method):
    return page.expect_response(lambda answer: method in (answer.request.post_data or ""))
