"""The scripted model server."""

import threading
from collections.abc import Callable, Sequence
from typing import Self

from proveout.testing._http import Listener
from proveout.testing._requests import ModelRequest
from proveout.testing._script import Script
from proveout.testing._steps import HttpError, Say, Step, Tokens, ToolCall


class ModelServer:
    """A model on loopback that answers from a script, for as long as its `with` block.

    Each conversation gets the steps in order, however many go on at once. A function in place of
    the list answers every request. If a function raises, the client gets a 400, and the block raises
    the same exception as it ends.

    With `api_key`, any other key gets a 401. `on_request` sees each request once its answer is settled.
    """

    def __init__(
        self,
        script: Sequence[Step] | Callable[[ModelRequest], str | Say | HttpError],
        *,
        api_key: str | None = None,
        port: int = 0,
        on_request: Callable[[ModelRequest], None] | None = None,
    ) -> None:
        self._script = Script(script)
        self._api_key = api_key
        self._port = port
        self._on_request = on_request
        self._requests: list[ModelRequest] = []
        self._listener: Listener | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        if self._listener and not self._listener.closing.is_set():
            raise RuntimeError("This ModelServer is already running.")
        self._listener = Listener(self._port, self._answer)
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *raised: object) -> None:
        if self._listener:
            self._listener.stop()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    @property
    def origin(self) -> str:
        """Such as "http://127.0.0.1:40123": the base URL for Anthropic's SDK."""
        if self._listener is None:
            raise RuntimeError("A ModelServer has no address until its `with` block has begun.")
        return f"http://127.0.0.1:{self._listener.server_address[1]}"

    @property
    def base_url(self) -> str:
        """The origin with /v1: the base URL for OpenAI's SDK, and for any of proveout's agents and judges."""
        return f"{self.origin}/v1"

    @property
    def requests(self) -> list[ModelRequest]:
        """Every request for an answer so far, in order of arrival."""
        return list(self._requests)

    @property
    def usage(self) -> Tokens:
        """The sum over all answers that were not dropped."""
        return sum((say.usage for say in self._said()), Tokens())

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Those of all answers that were not dropped, with their ids."""
        return [call for say in self._said() for call in say.tool_calls]

    def _said(self) -> list[Say]:
        answers = (request.answer for request in self.requests)
        return [answer for answer in answers if isinstance(answer, Say) and not answer.drop]

    def _answer(self, request: ModelRequest, response_id: str) -> Say | HttpError:
        self._requests.append(request)
        try:
            request.answer = self._refusal(request) or self._script.answer(request, response_id)
            if self._on_request:
                self._on_request(request)
        # pytest's failures are not Exceptions.
        except BaseException as error:
            self._failure = self._failure or error
            request.answer = HttpError(400, f"The script raised {type(error).__name__}: {error}")
        return request.answer

    def _refusal(self, request: ModelRequest) -> HttpError | None:
        headers = request.headers
        given = (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer "))
        if self._api_key is None or self._api_key in given:
            return None
        code = "" if request.api == "messages" else "invalid_api_key"
        return HttpError(401, "Invalid API key for the scripted model.", code=code)
