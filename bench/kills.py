"""Kills a sandboxed run with SIGKILL at 50 random moments, and resumes it each time."""

import random
import sys
import tempfile
from pathlib import Path

from measuring import CHECKOUT

sys.path.insert(0, str(CHECKOUT))

from tests.support.kills import CASES, kill_and_resume, whole_run_seconds

KILLS = 50


def main() -> None:
    moments = random.Random(50)
    with tempfile.TemporaryDirectory() as scratch:
        seconds = whole_run_seconds(Path(scratch, "whole"))
        outcomes = [kill_and_resume(Path(scratch, str(n)), moments.uniform(0, seconds)) for n in range(KILLS)]
    midway = sum(0 < announced < CASES for announced, _ in outcomes)
    print(f"{KILLS} kills of a {seconds:.1f} s run of {CASES} attempts, {midway} of them between results")
    print(f"announced before a kill: {sum(announced for announced, _ in outcomes)}, all found in the store")
    print(
        f"in flight at a kill, and so run again: at most {max(again for _, again in outcomes)} (8 at a time)"
    )
    print("after every kill the store was sound, the same command finished, and nothing was left running")


if __name__ == "__main__":
    main()
