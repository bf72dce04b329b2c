"""HumanEval's tasks, for the peers' environments, which hold nothing of proveout's."""

import gzip
import json
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "examples/humaneval/data/HumanEval.jsonl.gz"


def programs(count: int) -> list[str]:
    """Each reference solution followed by its tests."""
    with gzip.open(DATA, "rt") as lines:
        cases = [json.loads(line) for line in lines][:count]
    return [
        f"{c['prompt']}{c['canonical_solution']}\n{c['test']}\ncheck({c['entry_point']})\n" for c in cases
    ]
