"""Lists what the manual lets programs be written against, one line each: Python names, flags, JSON fields."""

import importlib
import inspect
import re
from pathlib import Path

from proveout._cli import grammar
from proveout._cli.arguments import Parser
from tests.compatibility import sample
from tests.support import manual
from tests.support.judge_server import JudgeServer

RELEASED = Path(__file__).with_name("released.txt")

MODULES = ("", ".agents", ".client", ".core", ".expect", ".reporters", ".sandboxes", ".testing")
# What adapters and providers are written with. Of these, only what the manual shows is promised.
_EXTENSION_MODULES = ("proveout_runner.adapters", "proveout_sandbox.guests", "proveout_sandbox.provider")
_PROJECT_COMMANDS = ("list --json", "run --dry-run --json", "run --json")
_LATER_COMMANDS = (
    "check boxed --probe idle --json",
    "compare plain/shy plain/bold --run --json",
    "calibrate labels.csv --json",
    "doctor --json",
)


def python_names():
    for module in (importlib.import_module(f"proveout{name}") for name in MODULES):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def extension_names():
    """Those names, members and parameters that the manual shows in a section that names their module."""
    for module in map(importlib.import_module, _EXTENSION_MODULES):
        code = manual.code_of_sections(mentioning=module.__name__)
        shown = set(re.findall(r"\w+", " ".join(code)))
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            for line in (*_described(path, value), *(f"python {path}.{one}" for one in _attributes(value))):
                # The manual shows a provider's optional methods without the protocols that hold them.
                inner = line.split()[1].removeprefix(path) or name
                if shown.issuperset(re.findall(r"\w+", inner)):
                    yield line


def _attributes(value):
    """The public attributes that a class sets on its instances."""
    return re.findall(r"self\.([a-z]\w*)(?:: .*)? = ", inspect.getsource(value))


def _described(name, value):
    yield f"python {name}"
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("proveout")]
        members = {one for base in own for one in (*vars(base), *vars(base).get("__annotations__", ()))}
        for member in sorted(one for one in members if not one.startswith("_")):
            yield from _described(f"{name}.{member}", getattr(value, member, None))
        if _is_made_by_users(value):
            yield from _parameters(name, value.__init__)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from _parameters(name, value)


def _is_made_by_users(kind):
    given = ("AgentContext", "CheckHandle", "CommandResult", "Context", "Sandbox", "Session", "Turn")
    given += (
        "GuestStream",
        "Mounting",
        "Nearby",
        "NewSandbox",
        "Provider",
        "Request",
        "Routing",
        "SlowToStart",
    )
    return kind.__name__ not in given and inspect.isfunction(kind.__init__)


def _parameters(name, function):
    """A parameter may not lose its name, its place or its default."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for place, one in enumerate(parameters):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"python {name}({'*' if one.kind is one.VAR_POSITIONAL else '**'})"
            continue
        yield f"python {name}({one.name})"
        if one.kind is not one.KEYWORD_ONLY:
            yield f"python {name}({one.name}) at {place}"
        if one.default is not one.empty:
            yield f"python {name}({one.name}) optional"


def flags(prog="proveout", command=grammar._PROVEOUT):
    yield f"command {prog}"
    if isinstance(command, grammar._Group):
        for word, inner in command.commands.items():
            yield from flags(f"{prog} {word}", inner)
        yield from (f"command {alias}" for alias in grammar._ALIASES if alias.rpartition(" ")[0] == prog)
        return
    command.add_flags(parser := Parser(prog, "", ""))
    for flag, action in parser._option_string_actions.items():
        yield f"command {prog} {flag}"
        yield from (f"command {prog} {flag}={choice}" for choice in action.choices or ())


def json_fields(project):
    with JudgeServer() as judge:
        sample.write(project, judge.toml())
        printed = {}
        for command in _PROJECT_COMMANDS:
            printed |= sample.read(project, [command])
        printed |= sample.read(project)
        (judged,) = (line for line in printed["run --json"] if line.get("eval") == "e/files")
        project.write("labels.csv", f"locator,label\n{judged['locator']},pass\n")
        printed |= sample.read(project, _LATER_COMMANDS)
    for command, lines in printed.items():
        for line in lines:
            kind = f" [{line['type']}]" if isinstance(line, dict) and "type" in line else ""
            yield from (f"json {command}{kind} {path}" for path in _paths(line))


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, f"{path}[]")


def listing(project):
    return {*python_names(), *extension_names(), *flags(), *json_fields(project)}
