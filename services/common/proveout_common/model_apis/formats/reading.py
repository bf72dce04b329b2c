"""Reads a request or a response of any format."""

from proveout_common.model_apis.bodies import decode
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.chat import ChatAnswer, ChatRequest
from proveout_common.model_apis.formats.converse import ConverseAnswer, ConverseRequest
from proveout_common.model_apis.formats.embeddings import EmbeddingsAnswer, EmbeddingsRequest
from proveout_common.model_apis.formats.framing import Events, Frames, Framing, Lines
from proveout_common.model_apis.formats.gemini import GeminiAnswer, GeminiRequest
from proveout_common.model_apis.formats.messages import MessagesAnswer, MessagesRequest
from proveout_common.model_apis.formats.ollama import OllamaAnswer, OllamaRequest
from proveout_common.model_apis.formats.request import Request
from proveout_common.model_apis.formats.responses import ResponsesAnswer, ResponsesRequest
from proveout_common.model_apis.message_lists import Fields

FORMATS: dict[str, tuple[type[Request], type[Answer]]] = {
    "chat": (ChatRequest, ChatAnswer),
    "responses": (ResponsesRequest, ResponsesAnswer),
    "messages": (MessagesRequest, MessagesAnswer),
    "gemini": (GeminiRequest, GeminiAnswer),
    "converse": (ConverseRequest, ConverseAnswer),
    "embeddings": (EmbeddingsRequest, EmbeddingsAnswer),
    "ollama": (OllamaRequest, OllamaAnswer),
}


def read_request(api: str, url: str, body: bytes | Fields, *, is_certain: bool = False) -> Request | None:
    """None unless the body has the shape of the format that `recognise` guessed.

    `is_certain` says that the request goes to a model's API, so that any object will do.
    """
    fields = body if isinstance(body, dict) else decode(body)
    if api not in FORMATS or not isinstance(fields, dict):
        return None
    request = FORMATS[api][0](url, fields)
    return request if is_certain or request.has_shape else None


def read_response(api: str, body: bytes | Fields, content_type: str = "") -> Answer:
    """Reads all that came of a response of success, streamed or not, or the `body` of an Answer."""
    meter = Meter(api, content_type)
    if isinstance(body, dict):
        meter.answer.take_whole(body)
    else:
        meter.feed(body)
        meter.end()
    return meter.answer


class Meter:
    """Reads a response of success into `answer` as it passes."""

    def __init__(self, api: str, content_type: str = "", *, hide_usage: bool = False) -> None:
        """`hide_usage` leaves out the event of usage alone, which Chat Completions sends if it is asked."""
        self.answer = FORMATS[api][1]() if api in FORMATS else Answer()
        self._api = api
        self._content_type = content_type.lower()
        self._hide_usage = hide_usage
        self._framing: Framing | None = None

    def feed(self, data: bytes) -> bytes:
        """Returns what is to be passed on."""
        if self._framing:
            return self._framing.feed(data)
        if not (rest := data.lstrip()):
            return data
        self._framing = self._choose_framing(rest[:1])
        return data[: -len(rest)] + self._framing.feed(rest)

    def end(self) -> bytes:
        """Returns what was held back."""
        return (self._framing or self._choose_framing(b"")).end()

    def _choose_framing(self, first: bytes) -> Framing:
        """By the first byte, since servers mislabel streams."""
        kind = self._content_type
        if first == b"\0":
            return Frames(self.answer)
        if first in (b"{", b"["):
            is_lines = "ndjson" in kind or (self._api == "ollama" and "json" not in kind)
            return Lines(self.answer) if is_lines else Framing(self.answer)
        if "event-stream" in kind or (first in (b"d", b"e", b"i", b":") and "html" not in kind):
            return Events(self.answer, hide_usage=self._hide_usage)
        return Framing(self.answer)
