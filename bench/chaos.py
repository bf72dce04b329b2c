"""2,000 attempts in Docker sandboxes, by four runs of deploy/compose.yaml, while its parts are stopped."""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import CHECKOUT

sys.path.insert(0, str(CHECKOUT))

from tests.support.chaos import RUNS, trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=2000)
    attempts = parser.parse_args().attempts
    with tempfile.TemporaryDirectory() as scratch:
        seconds, printed = trial(Path(scratch), attempts, concurrency=4, lease=30)
    print(f"{attempts:,} attempts by {RUNS} runs in {seconds:.0f} s: each stored once, and no sandbox left")
    for part, lines in printed.items():
        made = sum(line["type"] == "attempt" and not line["reused"] for line in lines)
        warnings = sorted({line["code"] for line in lines if line["type"] == "warning"})
        print(f"{part:8}{made:6,} new   {', '.join(warnings)}")


if __name__ == "__main__":
    main()
