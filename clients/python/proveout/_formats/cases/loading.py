"""`load_cases`: opens a dataset and hands it to the reader of its format."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from proveout._formats.cases.rows import LARGEST_FILE, MOST_CASES, NO_CASES, CasesError, Numbered, remember
from proveout._project import arguments
from proveout._project.text import IN_CODE_FENCE, DecodingError, decode, is_encoding
from proveout_common.text.i18n import N_, sentences

_TABLES = (".csv", ".tsv")
_SUFFIXES = (".jsonl", ".ndjson", ".json", *_TABLES, ".yaml", ".yml")

_root: Path | None = None


def set_root(root: Path | None) -> None:
    """Fixes what paths are relative to. With None, it is the project around the working directory."""
    global _root
    _root = root


@arguments.spellchecked("load_cases()")
def load_cases(
    path: str | os.PathLike[str],
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    columns: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """Reads JSON Lines, JSON, CSV, TSV or YAML, gzipped or not. CSV and TSV cells stay strings.

    Args:
        path: Relative to the project's root. Its ending gives the format.
        delimiter: What separates the cells of a table, where the file does not make it plain.
        encoding: The file's encoding, if it is not UTF-8 and has no byte order mark.
        columns: The names of the columns, for a table that has no header.

    Raises:
        ValueError: The file is missing or malformed. The message gives the file and line.
    """
    if not isinstance(path, str | os.PathLike):
        raise arguments.wrong("path", "a file's path", path)
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1):
        raise arguments.wrong("delimiter", "one character", delimiter)
    if encoding is not None and not is_encoding(encoding):
        raise arguments.wrong("encoding", "the name of an encoding, such as 'cp1252'", encoding)
    names = () if columns is None else arguments.texts("columns", columns)
    if columns is not None and (
        isinstance(columns, set | frozenset) or not 0 < len(set(names)) == len(names)
    ):
        raise arguments.wrong("columns", "a list of different names, in the file's order", columns)
    root = project_root()
    file = Path(os.path.normpath(root / os.path.expanduser(path)))
    name = (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
    rows = read_rows(file, name, 'encoding="cp1252"', encoding, delimiter, names)
    remember(name, rows)
    return [row for _, row in rows]


def project_root() -> Path:
    """The folder that the paths of datasets and tasks are relative to."""
    if _root:
        return _root
    from proveout._project.root import find_root

    return find_root(Path.cwd())


def read_rows(
    file: Path,
    name: str,
    example: str,
    encoding: str | None,
    delimiter: str | None = None,
    columns: Sequence[str] = (),
) -> list[Numbered]:
    """Reads the rows of a file in any of the formats, or raises CasesError.

    `name` is what a message calls the file, and `example` is how this caller's user names an encoding.
    """
    try:
        suffix = _suffix(file)
        if columns and suffix not in _TABLES:
            raise CasesError(N_("Only CSV and TSV take columns=. In this format, each case names its own."))
        # Old Windows programs end a file with Ctrl+Z, which would become a row.
        text = decode(_read(file), encoding).removesuffix("\x1a")
        return _checked(_parse(text, suffix, delimiter, columns))
    except DecodingError as error:
        advice = N_("Or name the encoding that it was saved in, as in {example}.").format(example=example)
        raise CasesError(str(error) + " " + advice, error.line, name) from None
    except CasesError as error:
        raise CasesError(error.problem, error.line, name) from None


def _suffix(file: Path) -> str:
    suffix = os.path.splitext(file.name.lower().removesuffix(".gz"))[1]
    if suffix not in _SUFFIXES:
        message = N_("The name does not give a format. It must end in one of: {endings}.")
        raise CasesError(message.format(endings=", ".join(_SUFFIXES)))
    return suffix


def _read(file: Path) -> bytes:
    import gzip
    import zlib

    try:
        with open(file, "rb") as raw:
            packed = raw.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=raw) if packed else raw
            chunks: list[bytes] = []
            size = 0
            while chunk := stream.read(2**20):
                size += len(chunk)
                if size > LARGEST_FILE:
                    message = N_("The file holds more than {limit} MiB, which is the limit.")
                    raise CasesError(message.format(limit=LARGEST_FILE >> 20))
                chunks.append(chunk)
    except FileNotFoundError:
        problem = N_("There is no such file. A relative path starts at the project's root.")
        beside = os.listdir(file.parent) if file.parent.is_dir() else []
        raise CasesError(sentences(problem, arguments.nearest(file.name, beside))) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise CasesError(N_("The gzip data is damaged or cut short. Get the file again.")) from None
    except OSError as error:
        raise CasesError(N_("The file cannot be read: {reason}.").format(reason=error.strerror)) from None
    data = b"".join(chunks)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CasesError(N_("This is a workbook or a zip archive, not text. Export it as CSV."))
    if data.startswith(b"version https://git-lfs"):
        raise CasesError(N_("This is a Git LFS pointer, not the data. Run `git lfs pull`."))
    return data


def _parse(text: str, suffix: str, delimiter: str | None, columns: Sequence[str]) -> Iterable[Numbered]:
    if text.startswith("```"):
        raise CasesError(IN_CODE_FENCE, 1)
    if suffix in _TABLES:
        from proveout._formats.cases.tables import read_table

        return read_table(text, "\t" if suffix == ".tsv" else ",", delimiter, columns)
    if suffix in (".yaml", ".yml"):
        from proveout._formats.cases.yaml_rows import read_yaml

        return read_yaml(text)
    from proveout._formats.cases.json_rows import read_json

    return read_json(text, lines=suffix != ".json")


def _checked(found: Iterable[Numbered]) -> list[Numbered]:
    rows: list[Numbered] = []
    for line, row in found:
        if not isinstance(row, dict):
            kind = "null" if row is None else f"of type {type(row).__name__}"
            message = N_("A case must be a mapping of names to values, but this one is {kind}.")
            raise CasesError(message.format(kind=kind), line)
        if len(rows) == MOST_CASES:
            message = N_("The file holds more than {limit} cases, which is the limit.")
            raise CasesError(message.format(limit=f"{MOST_CASES:,}"), line)
        rows.append((line, row))
    if not rows:
        raise CasesError(NO_CASES)
    return rows
