"""A model that says back what it is asked, and as a judge passes everything."""

import os

from proveout.testing import Say, Tokens

SECONDS = float(os.environ["BENCH_SECONDS"])
# With BENCH_MIXED, every fourth answer is this many times as long, and as slow.
LONGER = 5 if os.environ["BENCH_MIXED"] else 1


def script(request):
    if request.model == "gpt-4o-mini":
        return Say('{"reasoning": "It does.", "score": 1}', delay=SECONDS)
    length = LONGER if int(request.prompt.removeprefix("say word")) % 4 == 0 else 1
    return Say(request.prompt, delay=SECONDS * length, usage=Tokens(input=25, output=100 * length))
