"""Every public name, as lines of text: python -m tests.support.product.surface"""

import importlib
import inspect
import pkgutil

import profilelease
import profilelease.aio
from profilelease.cli import commands
from profilelease.cli.group import cli
from profilelease.protocol.results import Grant
from profilelease.server.app import create_app

GRANTED = Grant(**dict.fromkeys(Grant._fields, "some"))._replace(patience_s=0)


def command_line():
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")

    def walk(path, command):
        yield path
        for option in command.params:
            yield from (
                f"{path} {flag}" for flag in option.opts + option.secondary_opts if flag.startswith("--")
            )
        for name, child in getattr(command, "commands", {}).items():
            yield from walk(f"{path} {name}", child)

    return [line for name, command in cli.commands.items() for line in walk(name, command)]


def python():
    def arguments(path, function):
        yield path
        if inspect.isfunction(function) or inspect.ismethod(function):
            for place, (name, each) in enumerate(inspect.signature(function).parameters.items()):
                default = "" if each.default is each.empty else f"={each.default!r}"
                yield f"{path}({'*' if each.kind is each.KEYWORD_ONLY else place}: {name}{default})"

    lease = profilelease.Lease(GRANTED)
    yield from (f"profilelease.Lease.{name}" for name in vars(lease) if not name.startswith("_"))
    for module in (profilelease, profilelease.aio):
        for name in module.__all__:
            yield from arguments(f"{module.__name__}.{name}", getattr(module, name))
        for name, member in inspect.getmembers(module.Lease):
            if not name.startswith("_"):
                yield from arguments(f"{module.__name__}.Lease.{name}", member)


def http():
    """Routes, and the records that they share with `--json`."""
    document = create_app(None, ["http://127.0.0.1"])._app.openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} {each['name']}" for each in route.get("parameters", []))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"{name}.{field}" for field in schema.get("properties", schema.get("enum")))


def surface():
    return sorted({*(f"$ {line}" for line in command_line()), *python(), *http()})


if __name__ == "__main__":
    print("\n".join(surface()))
