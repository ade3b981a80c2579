"""A person who answers a task's questions: straight in the store, or in its tab through a server's WebSocket."""

import contextlib
import json

from websockets.sync.client import connect

from profilelease.services import questions
from profilelease.services.context import Fleet
from tests.support.waiting import until


def asked(profile=None):
    """Wait for a question, and return it."""
    with Fleet() as fleet:
        return until(lambda: questions.waiting(fleet, profile), "a question")[0]


def ask(worker, message="Please help", **options):
    """Have the worker ask, and return the question. `worker.reply()` waits for it to have its `answer`."""
    worker.send("do", "answer = lease.ask(message, **asking)", message=message, asking=options)
    return asked(worker.profile)


def find(question):
    with Fleet() as fleet:
        return questions.find(fleet, question.id)


def answer(question, **fields):
    with Fleet() as fleet:
        return questions.answer(fleet, question.id, by="ann", **fields)


def owner_of_link(console, question, maker="ann"):
    """A client that has used a new link for the question, and the link's path."""
    made = console.client("reviewer", maker).post(f"/api/v1/questions/{question.id}/link")
    path, owner = made.json()["url"].removeprefix(console.url), console.client()
    owner.headers["Origin"] = console.url
    assert owner.post(path).status_code == 303
    return owner, path


class Person:
    """In the tab, as the page's script would be. With `link`, they are that link's owner, and else a reviewer."""

    def __init__(self, console, question, name="ann", link=None):
        if link:
            owner, path = link
            headers = {"Cookie": "; ".join(f"{name}={value}" for name, value in owner.cookies.items())}
        else:
            path, headers = (
                f"/questions/{question.id}",
                {"Authorization": f"Bearer {console.token('reviewer', name)}"},
            )
        self._opened = contextlib.ExitStack()
        self._socket = self._opened.enter_context(
            connect(
                f"ws{console.url[4:]}{path}/live", additional_headers=headers, max_size=None, max_queue=None
            )
        )
        self.tab = self.last_word = self.dialog = None
        self.send("resize", width=375, height=600)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._opened.close()

    def send(self, action, **fields):
        self._socket.send(json.dumps({"do": action, **fields}))

    def until(self, condition):
        """The server sends a beat every few seconds, so this cannot hang."""

        def heard():
            if not (condition() or self.last_word) and isinstance(told := self._socket.recv(60), str):
                self._hear(json.loads(told))
            return condition() or self.last_word

        until(heard, "news of the tab")
        assert condition(), self.last_word
        return self

    def sees(self, path):
        return self.until(lambda: self.tab and path in self.tab["url"] and not self.tab["loading"])

    def enter(self, text=""):
        """Into the field that has the focus."""
        if text:
            self.send("insert", text=text)
        for kind, typed in (("keyDown", "\r"), ("keyUp", "")):
            self.send(
                "key", type=kind, key="Enter", code="Enter", text=typed, windowsVirtualKeyCode=13, modifiers=0
            )

    def done(self):
        self.send("close")
        return self.is_told()

    def is_told(self):
        return self.until(lambda: self.last_word).last_word["text"]

    def _hear(self, told):
        if told["is"] == "tabs":
            self.tab = next((tab for tab in told["tabs"] if tab["id"] == told["shown"]), None)
        elif told["is"] == "dialog":
            self.dialog = told["dialog"]
        elif told["is"] in ("ended", "failed"):
            self.last_word = told
