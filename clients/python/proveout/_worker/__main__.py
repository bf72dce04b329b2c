"""python -m proveout._worker ADDRESS POOL WORKER LIFELINE_FD"""

import faulthandler
import gc
import signal
import sys

from proveout._worker.running.lifetime import hold_lifeline
from proveout_common.host.processes import allow_open_files

# Hundreds of attempts may each hold a connection to a model, and macOS allows a process 256 files.
_OPEN_FILES = 4096


def main() -> None:
    address, pool, name, lifeline = sys.argv[1:]
    del sys.argv[1:]
    hold_lifeline(int(lifeline))
    allow_open_files(_OPEN_FILES)
    faulthandler.enable(all_threads=False)
    # The thread that launched this process may have had signals blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    # What is loaded here lives as long as the process, so collecting it is wasted time.
    gc.disable()
    from proveout._worker.running.worker import Worker

    gc.freeze()
    gc.set_threshold(5000)
    gc.enable()
    Worker(address, pool, name).serve()


if __name__ == "__main__":
    main()
