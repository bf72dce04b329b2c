"""Names the remedy where an attempt may have failed at something that is closed to its sandbox.

The program that was refused cannot say that. No verdict rests on these matches.
"""

import re
from collections.abc import Iterator

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Diagnostic, Evidence, SandboxSettings

_REFUSED = re.compile(r"Connection refused|ECONNREFUSED|Failed to connect to|\[Errno 99\]")
_NO_TMP = re.compile(r"\s.?/tmp/\S{0,200}: Permission denied|Permission denied: '/tmp/|denied, \w+ '/tmp/")
_SEARCHED = 10_000


def closed_hints(sandbox: SandboxSettings, evidence: Evidence) -> Iterator[Diagnostic]:
    """For an attempt that did not pass."""
    said = "\n".join(text[-_SEARCHED:] for one in evidence.commands for text in (one.stdout, one.stderr))
    if not sandbox.reach and _REFUSED.search(said):
        message = N_(
            "A program in the sandbox could not connect. A server on your machine is closed to it, "
            'unless the sandbox names that, as in network=["*", "localhost:8000"].'
        )
        yield Diagnostic(code="sandbox-connection-refused", message=message)
    if sandbox.provider == "local" and _NO_TMP.search(said):
        message = N_(
            "A program in the sandbox was refused /tmp, which is closed without bubblewrap. "
            "Have it use $TMPDIR, install bubblewrap, or use docker()."
        )
        yield Diagnostic(code="sandbox-tmp-closed", message=message)
