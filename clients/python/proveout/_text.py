"""Values as text that is safe to put on a terminal."""

from proveout_common.text import money, one_line, percent, plain, seconds, whole_seconds, written_out

__all__ = ["counted", "money", "one_line", "percent", "plain", "seconds", "whole_seconds", "written_out"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
