"""Reads and checks proveout.toml."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from proveout._project import arguments
from proveout._project.arguments import JUDGE_KEYS, DeclarationError
from proveout._project.text import DecodingError, decode, parse_toml, pasted_mistake, toml_failure
from proveout_common.rpc.places import is_url
from proveout_common.text.i18n import N_, sentences
from proveout_protos.model_pb2 import Price
from proveout_protos.runner_pb2 import ProjectSettings

CONFIG_FILE = "proveout.toml"

_LARGEST_FILE = 2**20
_Keys = tuple[str, ...]


def _reporter_names(name: str, value: object) -> tuple[str, ...]:
    names = arguments.texts(name, value)
    for entry in names:
        if not re.fullmatch(r"[^\s:]+:[\w.]+", entry):
            raise arguments.wrong(f"Each of {name}", 'written as "module:name"', entry)
    return names


def _address(name: str, value: object) -> str:
    address = re.fullmatch(r"(?:\[[^\s\]]+\]|[^\s:/]+):(\d{1,5})", arguments.text(name, value))
    if not address or int(address[1]) > 65535:
        raise arguments.wrong(name, 'a host and a port, such as "127.0.0.1:4318"', value)
    return address[0]


def _service_addresses(name: str, value: object) -> str:
    from proveout_common.rpc.peer import parse_address
    from proveout_common.rpc.variables import listed

    addresses = ",".join(arguments.texts(name, value))
    if not all(map(parse_address, listed(addresses))):
        raise arguments.wrong(name, '"host:port" or "grpcs://host:port", or a list of them', value)
    return addresses


# A key maps to its check, or to the keys of its table. "*" stands for any key.
_SCHEMA: dict[str, Any] = {
    "timeout": arguments.positive,
    "max_concurrency": arguments.concurrency,
    "results": arguments.text,
    "blobs": arguments.text,
    "reporters": _reporter_names,
    "keep_sandbox_for": arguments.positive,
    "judge": JUDGE_KEYS,
    "prices": {"*": dict.fromkeys(("input", "cache_read", "cache_write", "output"), arguments.amount)},
    "ledger": {"exclude": arguments.texts, "default_excludes": arguments.boolean},
    "tracing": {"listen": _address},
    "services": dict.fromkeys(("runner", "sandbox", "judge"), _service_addresses),
}


class _WrongKey(Exception):
    def __init__(self, keys: _Keys, message: str) -> None:
        super().__init__(message)
        self.keys = keys


def read_config(root: Path) -> tuple[ProjectSettings, str | None, str, dict[str, str]]:
    """Reads proveout.toml into the settings, the store, its blobs and the addresses of services."""
    if not os.path.isfile(root / CONFIG_FILE):
        return ProjectSettings(), None, "", {}
    text = read_text(root, CONFIG_FILE)
    try:
        values = _checked(_parse(text), _SCHEMA, ())
    except _WrongKey as error:
        raise config_fault(CONFIG_FILE, _line_of(error.keys, text), str(error)) from None
    results, ledger = values.pop("results", None), values.pop("ledger", {})
    blobs, services = values.pop("blobs", ""), values.pop("services", {})
    if results and not is_url(results):
        results = str(root / os.path.expanduser(results))
    listen = values.pop("tracing", {}).get("listen", "")
    # Older versions of protobuf take no dict as a map's value.
    prices = {model: Price(**price) for model, price in values.pop("prices", {}).items()}
    values |= arguments.concurrency_fields(values.pop("max_concurrency", None))
    settings = ProjectSettings(
        **values,
        prices=prices,
        ledger_exclude=ledger.get("exclude", ()),
        ledger_no_default_excludes=not ledger.get("default_excludes", True),
        otlp_listen=listen,
    )
    return settings, results, blobs, services


def read_text(root: Path, name: str) -> str:
    """A settings file's text, with "\\n" ending each line."""
    try:
        with open(root / name, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise config_fault(name, 0, N_("The file is larger than 1 MiB, which is the limit."))
        return re.sub(r"\r+\n?", "\n", decode(data)).removesuffix("\x1a")
    except OSError as error:
        message = N_("The file cannot be read: {reason}.")
        raise config_fault(name, 0, message.format(reason=error.strerror)) from None
    except DecodingError as error:
        raise config_fault(name, error.line, str(error)) from None


def config_fault(file: str, line: int, message: str) -> Exception:
    """The Fault for a mistake in proveout.toml or .env."""
    # Fault brings in gRPC, which a sound project does not need yet.
    import grpc

    from proveout_common.rpc.faults import Fault

    fault = Fault("config-invalid", message, status=grpc.StatusCode.INVALID_ARGUMENT)
    fault.error.source.file, fault.error.source.line = file, line
    return fault


def _parse(text: str) -> dict[str, Any]:
    try:
        return parse_toml(text)
    except (ValueError, RecursionError) as error:
        line, reason = toml_failure(text, error)
        problem = pasted_mistake(text, line) or N_("This is not valid TOML. {reason}.").format(reason=reason)
        raise config_fault(CONFIG_FILE, line, problem) from None


def _checked(table: object, schema: Mapping[str, Any], keys: _Keys) -> dict[str, Any]:
    if not isinstance(table, dict):
        name = _dotted(keys)
        message = N_("{name} must be a table. Put its keys under a line [{table}].")
        raise _WrongKey(keys, message.format(name=name, table=name))
    checked = {}
    for key, value in table.items():
        here = (*keys, key)
        rule: Callable[[str, object], object] | dict[str, Any] | None = schema.get(key, schema.get("*"))
        if rule is None:
            raise _WrongKey(here, _unknown_key(here, value, schema))
        try:
            checked[key] = (
                _checked(value, rule, here) if isinstance(rule, dict) else rule(_dotted(here), value)
            )
        except DeclarationError as error:
            raise _WrongKey(here, str(error)) from None
    return checked


def _unknown_key(keys: _Keys, value: object, schema: Mapping[str, Any]) -> str:
    problem = N_("There is no setting {name}.").format(name=_dotted(keys))
    if keys[0] == "prices" and isinstance(value, dict):
        advice = N_('A model name with a dot needs quotes: [prices."{model}"].')
        return sentences(problem, advice.format(model=".".join(keys[1:])))
    if len(keys) > 1 and callable(_SCHEMA.get(keys[-1])):
        return sentences(problem, N_("Move {key} above the first [table] line.").format(key=keys[-1]))
    for table, known in _SCHEMA.items():
        if isinstance(known, dict) and keys[-1] in known:
            advice = N_("Move {key} under a line [{table}].")
            return sentences(problem, advice.format(key=keys[-1], table=table))
    return arguments.unknown_name(problem, keys[-1], schema)


def _dotted(keys: _Keys) -> str:
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else f'"{key}"' for key in keys)


def _line_of(keys: _Keys, text: str) -> int:
    """The line on which a key is set, or 0.

    tomllib keeps no positions. So this renames the key at each place that spells it, until the table changes.
    """
    import tomllib

    written = re.compile(rf"(?<![\w-]){re.escape(keys[-1])}(?=[\"']?\s*[=.\]])")
    for match in list(written.finditer(text))[:200]:
        try:
            table = tomllib.loads(f"{text[: match.end()]}-renamed{text[match.end() :]}")
            for key in (*keys[:-1], f"{keys[-1]}-renamed"):
                table = table[key]
        except (ValueError, LookupError, TypeError):
            continue
        return text.count("\n", 0, match.start()) + 1
    return 0
