"""The program of a test worker: it runs the Python that it is sent, inside real `with` blocks.

An exception unwinds every open block, as it would in any program. Only then is it reported.
"""

import json
import os
import sys
import time

import profilelease

REPLIES = os.fdopen(os.dup(1), "w", buffering=1)
NAMES = {"os": os, "time": time, "profilelease": profilelease}


def reply(**message):
    print(json.dumps(message, default=repr), file=REPLIES)


def run(source):
    try:
        code = compile(source, "<test>", "eval")
    except SyntaxError:
        code = compile(source, "<test>", "exec")
    return eval(code, NAMES)


def serve():
    """Return when told to leave the innermost block."""
    for line in sys.stdin:
        verb, source, name, values = json.loads(line)
        NAMES.update(values)
        if verb == "leave":
            return
        if verb == "enter":
            with run(source) as NAMES[name]:
                reply(value=None)
                serve()
            reply(value=None)
        else:
            reply(value=run(source))
    os._exit(1)  # the test has gone


if __name__ == "__main__":
    os.dup2(2, 1)
    while True:
        try:
            serve()
        except Exception as error:
            reply(error=type(error).__name__, text="\n".join([str(error), *getattr(error, "__notes__", ())]))
