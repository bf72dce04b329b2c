"""The client of `chat()` and the judge: where a request to a model goes, what it says, and what came back.

Its callers do the sending, since one times each answer and the other keeps connections open.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import quote

import httpx

from proveout_common.host.version import VERSION
from proveout_common.model_apis import aws
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.reading import read_response
from proveout_common.model_apis.message_lists import UNREAD, Fields, read_answer, read_entries
from proveout_common.model_apis.rejections import Cause, Rejection
from proveout_common.model_apis.responses import abnormal
from proveout_common.model_apis.transport import ACCEPTED
from proveout_common.model_apis.upstream import (
    APIS,
    AllowedEndpoints,
    Destination,
    choose_api,
    resolve,
    unsigned,
    upstream_for,
)
from proveout_common.model_apis.wording import WORDINGS, Wording
from proveout_protos.agents_pb2 import ChatOptions
from proveout_protos.model_pb2 import JudgeSettings

_ENDPOINTS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
_USE_RESPONSES = re.compile(r"(?:use|only supported in) /?v1/responses", re.IGNORECASE)


@dataclass(frozen=True)
class Completion:
    """A model's answer, in the same form for every API."""

    answer: Answer
    # In neutral form, without what was not understood.
    items: list[Fields]
    is_understood: bool
    # Why the model stopped, as far as the server said.
    reason: object
    # What later requests repeat of it.
    history: list[Fields]

    @property
    def text(self) -> str:
        return "".join(item["text"] for item in self.items if item["type"] == "message")

    @property
    def ending(self) -> str:
        """Why it stopped, unless that was a normal end."""
        return abnormal(self.reason)


@dataclass(frozen=True)
class Client:
    """One model at one server, in one wire format."""

    destination: Destination
    api: str
    model: str
    # The user's own, which come before any other.
    own_headers: Mapping[str, str] = field(repr=False)
    # "model" or "judge", which begins the code of its faults.
    party: str
    # The user has asked for Chat Completions by name or by URL.
    is_fixed: bool

    @classmethod
    def of(
        cls,
        model: str,
        settings: ChatOptions | JudgeSettings,
        environ: Mapping[str, str],
        allowances: AllowedEndpoints | None = None,
    ) -> "Client":
        """Raises Fault if no request could succeed with these settings."""
        party = "judge" if isinstance(settings, JudgeSettings) else "model"
        where = model, settings.base_url, settings.api_key_env, settings.api
        destination = resolve(upstream_for(*where), environ, allowances, party)
        is_fixed = settings.api == "openai" or destination.base.path.endswith(_ENDPOINTS["chat"])
        headers = dict(sorted(settings.headers.items()))
        return cls(destination, APIS[choose_api(*where)][1], model, headers, party, is_fixed)

    @property
    def wording(self) -> Wording:
        return WORDINGS[self.api]

    @cached_property
    def url(self) -> str:
        """A base URL that ends in the API's endpoint is taken as it is."""
        destination = self.destination
        if self.api == "gemini":
            version = re.search(r"/v1(?:alpha|beta)?\Z", destination.base.path)
            name = quote(self.model.removeprefix("models/"), safe="")
            return destination.own_url(
                f"{version[0] if version else '/v1beta'}/models/{name}:generateContent"
            )
        if self.api == "converse":
            return destination.own_url(f"/model/{quote(self.model, safe='')}/converse")
        if destination.base.path.endswith(endpoint := _ENDPOINTS[self.api]):
            return destination.base.geturl()
        return destination.url(endpoint, "", anthropic=self.api == "messages")

    @property
    def address(self) -> str:
        """The URL for messages: without its query, where some servers take a key."""
        return self.url.partition("?")[0]

    def body(self, system: str, entries: list[Fields], parameters: Fields) -> bytes:
        return json.dumps(self.wording.request(self.model, system, entries, parameters)).encode()

    async def headers(self, body: bytes) -> httpx.Headers:
        """All of a request's. A signature soon expires, so call this for each sending. Raises Fault."""
        headers = httpx.Headers({"user-agent": f"proveout/{VERSION}", "content-type": "application/json"})
        headers.update(ACCEPTED)
        if self.api == "messages":
            headers["anthropic-version"] = "2023-06-01"
        try:
            headers.update(await self.destination.credentials("POST", self.url, body))
        except aws.NoCredentials as error:
            raise unsigned(error, self.party) from None
        headers.update(self.own_headers)
        return headers

    def redirected_by(self, rejection: Rejection) -> "Client | None":
        """The same model on Responses, if the server says that it takes such a request only there."""
        is_told = rejection.cause in (Cause.REQUEST, Cause.MODEL) and _USE_RESPONSES.search(
            rejection.detail[:500]
        )
        return (
            replace(self, api="responses") if is_told and self.api == "chat" and not self.is_fixed else None
        )


def read_completion(api: str, body: object) -> Completion | None:
    """Reads the JSON of a response of success. None if it holds no answer in that format."""
    if not isinstance(body, dict):
        return None
    wording, answer = WORDINGS[api], read_response(api, body)
    if answer.error is not None or not wording.is_answer(answer):
        return None
    items, is_understood = [], not answer.has_gap
    for entry in answer.entries:
        if isinstance(entry, dict) and "role" in entry:
            read, is_whole = read_answer(entry)
        else:
            read = read_entries([entry])
            is_whole = all(item["type"] != UNREAD for item in read)
        items += [item for item in read if item["type"] != UNREAD]
        is_understood &= is_whole
    return Completion(answer, items, is_understood, wording.reason(answer), wording.history(answer))
