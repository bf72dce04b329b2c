"""What the readers of every format share: their result, their error and their limits."""

from typing import Any, TypeAlias

LARGEST_FILE = 256 * 2**20
MOST_CASES = 1_000_000
DEEPEST = 100

TOO_DEEP = f"Values are nested more than {DEEPEST} deep, which is the limit."
NO_CASES = "The file holds no cases."

# A row, after the line that it starts on.
Numbered: TypeAlias = tuple[int, Any]

_LIST_NAMES = ("cases", "data", "rows", "examples", "tests", "items", "records")


class CasesError(ValueError):
    """A dataset that cannot be read. Line 0 means the whole file."""

    def __init__(self, problem: str, line: int = 0, file: str = "") -> None:
        super().__init__(problem)
        self.problem, self.line, self.file = problem, line, file

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}" if self.line else f"{self.file}: {self.problem}"


def list_name(document: dict[str, Any], line: int) -> str:
    """Which key of a mapping at the top of a file holds the cases."""
    names = [
        name
        for name, value in document.items()
        if isinstance(value, list)
        and all(isinstance(row, dict) for row in value)
        and (len(document) == 1 or name in _LIST_NAMES)
    ]
    if len(names) != 1:
        raise CasesError(
            'The file holds one mapping. Make it a list of cases, or put that list under the key "cases".',
            line,
        )
    return names[0]
