"""The `profilelease` program."""

import importlib
import os
import sys

from profilelease.cli import commands
from profilelease.cli.group import cli
from profilelease.host import machine
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.settings import SERVER_VARIABLE


def main() -> None:
    try:
        if not os.environ.get(SERVER_VARIABLE):
            machine.check_supported()
    except ProfileLeaseError as error:
        sys.exit(str(error))
    for file in os.listdir(commands.__path__[0]):
        if file.endswith(".py") and not file.startswith("_"):
            importlib.import_module(f"{commands.__name__}.{file.removesuffix('.py')}")
    cli(prog_name="profilelease")
