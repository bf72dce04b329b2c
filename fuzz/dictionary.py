"""The words that a parser looks for, taken from its source so that they never fall behind it."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterable
from pathlib import Path

_SYNTAX = ("\r\n", "\n\n", "\ufeff", "\\ud800", "1e999", "NaN", "null", "[]", "{}", '""')


def python_words(modules: Iterable[str]) -> list[str]:
    trees = (ast.parse(inspect.getsource(importlib.import_module(name))) for name in modules)
    values = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = (value.decode("latin-1") if isinstance(value, bytes) else value for value in values)
    return sorted({text for text in texts if isinstance(text, str) and 0 < len(text) <= 32})


def rust_words(files: Iterable[Path]) -> list[str]:
    return sorted({word for file in files for word in re.findall(r'"([\w.]{2,40})"', file.read_text())})


def for_libfuzzer(words: Iterable[str]) -> str:
    encoded = (word.encode("utf-8", "replace")[:64] for word in (*words, *_SYNTAX))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in encoded)
