"""Every event of a run, for watchers that join late or resume. Full pages are kept compressed."""

from proveout_protos.runner_pb2 import RunEvent, WatchRunResponse

_PAGE = 500


class EventLog:
    def __init__(self) -> None:
        self._sealed: list[bytes] = []
        # The last full page and the one being filled, from which a watcher that keeps up reads.
        # Each entry is a serialised response with one event, so joined they are one response.
        self._recent: list[bytes] = []

    def __len__(self) -> int:
        return len(self._sealed) * _PAGE + len(self._recent)

    def append(self, event: RunEvent) -> None:
        self._recent.append(WatchRunResponse(events=[event]).SerializeToString())
        if len(self._recent) == 2 * _PAGE:
            from proveout_common.host import zstd

            self._sealed.append(zstd.compress(b"".join(self._recent[:_PAGE]), 1))
            del self._recent[:_PAGE]

    def read(self, cursor: int) -> WatchRunResponse:
        """Up to a page of the events that follow the first `cursor`, and the cursor after them."""
        page, skipped = divmod(cursor, _PAGE)
        if page < len(self._sealed):
            from proveout_common.host import zstd

            response = WatchRunResponse.FromString(zstd.decompress(self._sealed[page]))
            del response.events[:skipped]
        else:
            start = cursor - len(self._sealed) * _PAGE
            response = WatchRunResponse.FromString(b"".join(self._recent[start : start + _PAGE]))
        response.cursor = cursor + len(response.events)
        return response
