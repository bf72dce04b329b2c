"""The secrets of this host, which a runner on another one cannot mask unless it is told of them.

It is told only of what a frame holds anyway, so no secret is sent that would have stayed here.
"""

import os
from collections.abc import Iterator, Mapping

from proveout_common.text.secrets import secrets_in, spellings
from proveout_protos.worker_pb2 import AttachRequest

# A secret that a preview cut short is known by this much of either end.
_ANCHOR = 20


class OwnSecrets:
    def __init__(self, environ: Mapping[str, str]) -> None:
        secrets = {secret for name, value in environ.items() for secret in secrets_in(name, value)}
        self._spellings = [spelling.encode() for secret in secrets for spelling in spellings(secret)]
        self._told: set[str] = set()

    def flag(self, frame: AttachRequest) -> AttachRequest:
        found = set(self._found_in(frame.SerializeToString())) - self._told
        frame.secrets.extend(sorted(found))
        self._told |= found
        return frame

    def mask(self, text: str) -> str:
        for found in sorted(self._found_in(text.encode(errors="replace")), key=len, reverse=True):
            text = text.replace(found, "[masked]")
        return text

    def _found_in(self, data: bytes) -> Iterator[str]:
        for spelling in self._spellings:
            if spelling[:_ANCHOR] not in data and spelling[-_ANCHOR:] not in data:
                continue
            if spelling in data:
                yield spelling.decode()
                continue
            for order in (1, -1):
                whole, text = spelling[::order], data[::order]
                if (at := text.find(whole[:_ANCHOR])) >= 0:
                    part = os.fsencode(os.path.commonprefix([whole, text[at : at + len(whole)]]))  # noqa: RUF071
                    yield part[::order].decode(errors="ignore")
