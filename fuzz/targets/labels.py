"""A file of labels. The first byte chooses the format."""

from fuzz.inputs import saved
from proveout._formats.labels import read_labels
from proveout_common.rpc.faults import Fault

PARSERS = ["proveout._formats.labels", "proveout._formats.cases.tables"]
_SUFFIXES = ("csv", "jsonl", "yaml")


def seeds() -> list[bytes]:
    return [
        "\0Locator,label,check\n'@1k2m9qrs,通过,tone\n@2,,\n".encode(),
        b'\1{"locator": "@1", "label": true, "check": "tone"}\n{"locator": "@2", "label": 0}\n',
        b"\2- {locator: '@1', label: fail}\n",
    ]


def check(data: bytes) -> None:
    file = saved(f"labels.{_SUFFIXES[sum(data[:1]) % len(_SUFFIXES)]}", data[1:])
    try:
        labels, unlabelled = read_labels(file)
    except Fault as fault:
        assert fault.error.code in ("bad-labels", "no-labels")
    else:
        assert labels and unlabelled >= 0 and all(label.locator for label in labels)
