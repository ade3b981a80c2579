"""The `profilelease` program."""

import importlib
import os
import sys

from profilelease.cli import commands
from profilelease.cli.group import cli


def main() -> None:
    if sys.platform == "win32":
        sys.exit("profilelease does not run on Windows itself. Use it inside WSL.")
    for file in os.listdir(commands.__path__[0]):
        if file.endswith(".py") and not file.startswith("_"):
            importlib.import_module(f"{commands.__name__}.{file.removesuffix('.py')}")
    cli(prog_name="profilelease")
