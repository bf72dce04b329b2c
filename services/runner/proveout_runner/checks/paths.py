"""Which paths a check means by a name, a glob or a pattern."""

from fnmatch import fnmatchcase

from proveout_common.matching.texts import normal
from proveout_runner.checks.arguments import Pattern


def is_at(path: str, wanted: str | Pattern) -> bool:
    """Whether the path is what is wanted, or lies in it."""
    path = normal(path)
    if isinstance(wanted, Pattern):
        return wanted.matches(path)
    if wanted in (path, ".") or path.startswith(wanted + "/"):
        return True
    if "*" not in wanted:
        return False
    names = path.split("/")
    # How many of the path's names the parts so far can stand for.
    reached = {0}
    for part in wanted.split("/") if "/" in wanted else ["**", wanted]:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and _is_name(names[at], part)}
        if not reached:
            return False
    return True


def may_lie_in(folder: str, wanted: str | Pattern) -> bool:
    """Whether the check asks for this file or folder, or for something in it, and not just for a parent."""
    parent = folder.rpartition("/")[0]
    if isinstance(wanted, Pattern):
        any_sibling = f"{parent}/x".lstrip("/")
        return (wanted.matches(folder) or wanted.matches(folder + "/")) and not wanted.matches(any_sibling)
    if wanted == "." or (parent and is_at(parent, wanted)):
        return False
    parts = wanted.split("/")
    heads = ("/".join(parts[: end + 1]) for end, part in enumerate(parts) if part.strip("*"))
    return any(is_at(folder, head) and not (parent and is_at(parent, head)) for head in heads)


def _is_name(name: str, part: str) -> bool:
    """Whether a name fits a part of a glob. Only `*` is special: names such as `[id].tsx` are common."""
    return fnmatchcase(name, part.replace("[", "[[]").replace("?", "[?]"))
