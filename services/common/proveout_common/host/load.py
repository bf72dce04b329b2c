"""Whether this machine has processors and memory to spare. What it does not tell is taken as ample."""

import contextlib
import os
from pathlib import Path

_LEAST_FREE_SHARE = 0.05
_LEAST_FREE_BYTES = 200 * 1024 * 1024
# A thread that wakes then waits for several others' turns.
_CROWDED = 4


def crowding(proc: Path = Path("/proc")) -> float:
    """The threads that want a processor now, as a share of the number at which they hold each other up."""
    try:
        runnable = float((proc / "loadavg").read_text().split()[3].partition("/")[0])
    except (OSError, ValueError, IndexError):
        runnable = 0.0
        with contextlib.suppress(OSError):
            runnable = os.getloadavg()[0]
    return runnable / (_CROWDED * ((os.cpu_count() or 1) + 1))


def is_memory_short(proc: Path = Path("/proc"), cgroup: Path = Path("/sys/fs/cgroup")) -> bool:
    """Whether little is left of the machine's memory, or of its container's."""
    sizes = []
    with contextlib.suppress(OSError, ValueError, KeyError, IndexError):
        figures = _figures(proc / "meminfo")
        sizes.append((figures["MemAvailable:"] * 1024, figures["MemTotal:"] * 1024))
    with contextlib.suppress(OSError, ValueError, KeyError, IndexError):
        most, used = (int((cgroup / name).read_text()) for name in ("memory.max", "memory.current"))
        sizes.append((most - used + _figures(cgroup / "memory.stat")["inactive_file"], most))
    return any(
        free < max(_LEAST_FREE_SHARE * whole, min(_LEAST_FREE_BYTES, whole / 5)) for free, whole in sizes
    )


def _figures(file: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, file.read_text().splitlines())}
