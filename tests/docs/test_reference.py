"""The reference has every public name, flag, setting, variable and code, and none that is gone.

tests/compatibility/test_names.py does the same for JSON's fields, since it has them at hand.
"""

import ast
import functools
import importlib
import inspect
import re
from collections import defaultdict

from proveout._project import settings
from tests.compatibility import names
from tests.support.manual import CHECKOUT, code_spans, text_of

# What is given a code as its first or second argument.
_TAKES_A_CODE = re.compile(
    r"Fault|\w*Error|Diagnostic|Refusal|_?(load_)?fault|_?warn|_?halting|misuse|_wrong|_not_found|_error"
)
_CODE = re.compile(r"[a-z]+(-[a-z]+)+")


@functools.cache
def sources():
    files = [path for folder in ("clients", "services") for path in (CHECKOUT / folder).rglob("*.py")]
    return [path.read_text("utf-8") for path in files]


def rows(page):
    return [line for line in text_of(page).splitlines() if line.startswith("|")]


def has_word(text, word):
    return any(
        re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", span) for span in re.findall("`(.*?)`", text)
    )


def python_rows():
    """By module and name, the rows of docs/reference/python.md whose first cell has that name."""
    found = defaultdict(str)
    for section in text_of("docs/reference/python.md").split("\n## `")[1:]:
        for first, rest in re.findall(r"^\|(.*?)\|(.*)", section, re.M):
            for name in re.findall(r"`(\w+)", first):
                found[section.partition("`")[0], name] += first + rest
    # These are documented where they are defined.
    return found | {("proveout", name): found["proveout.client", name] for name in ("Client", "ClientError")}


def test_each_python_name_member_and_parameter_is_in_its_row():
    documented, missing = python_rows(), set()
    for line in names.python_names():
        path, parameter = re.match(r"python ([\w.]+)(?:\((\w+)\))?", line).groups()
        module = max(
            (f"proveout{one}" for one in names.MODULES if path.startswith(f"proveout{one}.")), key=len
        )
        name, *members = path.removeprefix(f"{module}.").split(".")
        row = documented.get((module, name), "")
        if members and name == "Client":
            row += "".join(text for (owner, _), text in documented.items() if owner == "proveout.client")
        elif members and name == "otlp":
            row += documented["proveout", "Reporter"]
        if not all(has_word(row, word) for word in (name, *members, parameter) if word):
            missing.add(line)
    assert sorted(missing) == []


def test_each_documented_signature_is_the_real_one():
    for (module, name), row in python_rows().items():
        if written := re.search(rf"`{name}\((.*?)\)`", row):
            owner = importlib.import_module(module)
            if module == "proveout.client" and not hasattr(owner, name):
                owner = object.__new__(owner.Client)
            real = inspect.signature(getattr(owner, name)).parameters.values()
            expected = [one.name + "=" * (one.default is not one.empty) for one in real]
            assert re.findall(r"\w+=?", written[1]) == expected, name


def test_each_command_has_a_row_with_just_its_flags():
    real = defaultdict(set)
    for line in names.flags():
        command, _, flag = line.removeprefix("command proveout ").partition(" -")
        if flag and "=" not in flag:
            real[command] |= {f"-{flag}"} - {"-h", "--help", "--results"}
    table = text_of("docs/reference/cli.md").partition("\n## ")[0]
    found = re.findall(r"^\| \[?`([a-z]+(?: [a-z]+)?).*\|(.*)\|$", table, re.M)
    assert {command: set(re.findall(r"--[\w-]+", flags)) for command, flags in found} == real


def test_each_key_of_the_settings_has_a_row():
    for key, inner in settings._SCHEMA.items():
        (row,) = (row for row in rows("docs/reference/configuration.md") if re.match(rf"\| `\[?{key}\b", row))
        inner_keys = inner.get("*", inner) if isinstance(inner, dict) else ()
        assert [one for one in inner_keys if not has_word(row, one)] == []


def test_each_variable_is_listed():
    used = {name for source in sources() for name in re.findall(r"\bPROVEOUT_[A-Z_]*[A-Z]\b", source)}
    listed = set(code_spans("docs/reference/configuration.md"))
    assert sorted(used - listed - {f"{name}_FILE" for name in listed if name.endswith("_TOKEN")}) == []


def codes_given_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            called = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
            given = [word.value for word in node.keywords if word.arg == "code"]
            given += node.args[:2] if _TAKES_A_CODE.fullmatch(called) else []
            yield from (one.value for one in given if isinstance(one, ast.Constant))


def test_each_code_is_listed_and_each_listed_one_exists():
    coded = [source for source in sources() if re.search(f'"{_CODE.pattern}"', source)]
    used = {code for source in coded for code in codes_given_in(source) if _CODE.fullmatch(str(code))}
    listed = {span for span in code_spans("docs/reference/errors.md") if _CODE.fullmatch(span)}
    assert sorted(used - listed) == []
    # Some are put together from a subject and an ending.
    guest = [path.read_text("utf-8") for path in (CHECKOUT / "core-rs/guest/src").rglob("*.rs")]
    everything = "".join([*sources(), *guest])
    endings = {code: re.sub(r"^(agent|hook|model|runner|sandbox|judge)-", "", code) for code in listed}
    assert [code for code, ending in endings.items() if f'{ending}"' not in everything] == []
