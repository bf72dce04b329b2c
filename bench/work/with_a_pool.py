"""HumanEval with no runner at all, one process for each core: `with_a_pool.py COUNT`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from humaneval_programs import programs


def check(number, program):
    path = Path(f"check_{number}.py")
    path.write_text(program)
    subprocess.run(["python3", path], check=True)


count = int(sys.argv[1])
with ThreadPoolExecutor(os.cpu_count()) as pool:
    assert len(list(pool.map(check, range(count), programs(count)))) == count
