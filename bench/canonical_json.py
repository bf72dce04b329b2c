"""Canonical JSON of 5 MB, beside the rfc8785 package."""

import hashlib
import random
import timeit
from collections.abc import Callable
from typing import Any

import rfc8785

from proveout_core import canonical_json, fingerprint

SIZE = 5_000_000
TARGET = 20
WORDS = ["the", "agent", "wrote", "a", "function", "that", "returns", "naïve", "结果", '"x"', "line\n"]


def dataset() -> list[Any]:
    """Rows like those of an eval's cases: some prose, and short strings, numbers and nested values."""
    chance = random.Random(0)
    rows: list[Any] = []
    size = 0
    while size < SIZE:
        row: Any = {
            "task_id": f"task/{len(rows)}",
            "prompt": " ".join(chance.choices(WORDS, k=30)),
            "weight": chance.random(),
            "tags": chance.sample(WORDS, 3),
            "limits": {"turns": chance.randrange(100), "strict": chance.random() < 0.5, "budget": None},
        }
        rows.append(row)
        size += len(canonical_json(row)) + 1
    return rows


def fastest(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=5))


def main() -> None:
    rows = dataset()
    expected = rfc8785.dumps(rows)
    assert canonical_json(rows) == expected
    assert fingerprint(rows) == hashlib.sha256(expected).hexdigest()
    comparisons: list[tuple[str, Callable[[], object], Callable[[], object], str]] = [
        ("canonical JSON", lambda: canonical_json(rows), lambda: rfc8785.dumps(rows), f"{TARGET}x"),
        ("with SHA-256", lambda: fingerprint(rows), lambda: hashlib.sha256(rfc8785.dumps(rows)), "-"),
    ]
    print(f"{len(rows):,} rows, {len(expected) / 1e6:.1f} MB; the fastest of 5")
    print(f"{'':16}{'proveout':>12}{'rfc8785':>12}{'ratio':>9}{'target':>9}")
    for name, ours, theirs, target in comparisons:
        own, peer = fastest(ours), fastest(theirs)
        print(f"{name:16}{own * 1e3:9.1f} ms{peer * 1e3:9.1f} ms{peer / own:8.1f}x{target:>9}")


if __name__ == "__main__":
    main()
