"""Runs one Python target under atheris. The arguments after its name are libFuzzer's."""

import importlib
import random
import sys

import atheris

from fuzz.dictionary import python_words
from fuzz.mutation import with_a_value_changed


def main() -> None:
    target = importlib.import_module(f"fuzz.targets.{sys.argv.pop(1)}")
    for name in target.PARSERS:
        for value in list(vars(importlib.import_module(name)).values()):
            for member in vars(value).values() if isinstance(value, type) else [value]:
                if hasattr(member, "__code__") and member.__module__ == name:
                    atheris.instrument_func(member)
    words = python_words(target.PARSERS)

    def mutate(data: bytes, largest: int, seed: int) -> bytes:
        chance = random.Random(seed)
        changed = with_a_value_changed(data, words, chance) if chance.random() < 0.6 else None
        return changed if changed and len(changed) <= largest else atheris.Mutate(data, largest)

    atheris.Setup(sys.argv, target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
