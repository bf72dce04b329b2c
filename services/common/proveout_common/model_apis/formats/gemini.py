"""Gemini's generateContent, at Google's own API and on Vertex. Requests may name fields in either case."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import Any

from proveout_common.model_apis.bodies import dig, fields_of, listed, short_text, token_count
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.request import Request, Tool
from proveout_common.model_apis.message_lists import Fields, snake_case
from proveout_common.model_apis.responses import abnormal
from proveout_protos.model_pb2 import Usage

_FILTERED = re.compile(r"(?:IMAGE_)?(?:SAFETY|PROHIBITED_CONTENT|RECITATION)|BLOCKLIST|SPII|MODEL_ARMOR")


def read_usage(usage: Any) -> Usage:
    """Reads a `usageMetadata`, which leaves out a count of 0, and counts thinking beside the answer."""
    prompt = token_count(usage, "promptTokenCount")
    if prompt is None:
        return Usage()
    cached, thoughts = token_count(usage, "cachedContentTokenCount"), token_count(usage, "thoughtsTokenCount")
    return Usage(
        input=max(0, prompt - (cached or 0)) + (token_count(usage, "toolUsePromptTokenCount") or 0),
        cache_read=cached,
        output=(token_count(usage, "candidatesTokenCount") or 0) + (thoughts or 0),
        reasoning=thoughts,
    )


class GeminiRequest(Request):
    api = "gemini"
    conversation_key = "contents"
    _system_keys = ("systemInstruction", "system_instruction")
    _limits = (("generationConfig", "maxOutputTokens"), ("generation_config", "max_output_tokens"))
    _state_keys = ("cachedContent", "cached_content")

    @property
    def has_shape(self) -> bool:
        return any(dig(entry, "parts") is not None for entry in self.entries)

    @property
    def streams(self) -> bool:
        return ":streamGenerateContent" in self._path

    @cached_property
    def entries(self) -> list[Any]:
        return _repeated(self.body.get("contents"))

    @cached_property
    def tools(self) -> list[Tool]:
        return [tool for group in _repeated(self.body.get("tools")) for tool in _tools(fields_of(group))]


def _repeated(value: Any) -> list[Any]:
    """Google takes one value for a list of one."""
    return [value] if isinstance(value, dict) else listed(value)


def _tools(group: Fields) -> Iterator[Tool]:
    for kind, value in snake_case(group).items():
        if kind == "function_declarations":
            yield from (Tool(short_text(dig(function, "name")), function) for function in _repeated(value))
        elif value is not None:
            runs_code = kind == "code_execution"
            yield Tool(
                short_text(kind), {kind: value}, is_vendors=kind != "computer_use", runs_code=runs_code
            )


class GeminiAnswer(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._parts: dict[int, list[Fields]] = {}
        # What each candidate said beside its content.
        self._candidates: dict[int, Fields] = {}
        self._finished: set[int] = set()
        self._is_grounded = False

    @property
    def ran_vendors_tool(self) -> bool:
        return self._is_grounded or super().ran_vendors_tool

    def _event(self, event: Fields) -> None:
        self._identify(event, "responseId", "modelVersion")
        self._update(self._outer, event, "candidates")
        for position, candidate in enumerate(listed(event.get("candidates"))):
            self._take_candidate(token_count(candidate, "index") or position, fields_of(candidate))
        if dig(event, "promptFeedback", "blockReason"):
            self.begun, self.stopped, self.ending = True, True, "content_filter"
        usage = event.get("usageMetadata")
        if (counted := read_usage(usage)).ListFields():
            self.usage, self.usage_is_final = counted, self.stopped
            tier = short_text(dig(usage, "serviceTier") or dig(usage, "trafficType"))
            self.billing.note(service_tier=re.sub("^ON_DEMAND_|^(?:TRAFFIC_TYPE|SERVICE_TIER)_", "", tier))
            self.billing.count(
                input_audio_tokens=_of_kind(usage, "promptTokensDetails", "AUDIO"),
                cache_audio_read_tokens=_of_kind(usage, "cacheTokensDetails", "AUDIO"),
                output_audio_tokens=_of_kind(usage, "candidatesTokensDetails", "AUDIO"),
                output_image_tokens=_of_kind(usage, "candidatesTokensDetails", "IMAGE"),
            )

    def _take_candidate(self, index: int, candidate: Fields) -> None:
        self.begun = True
        if index in self._candidates or self._has_room(256):
            self._update(self._candidates.setdefault(index, {}), candidate, "content", "logprobsResult")
        reason = short_text(candidate.get("finishReason"))
        if reason and index in self._candidates:
            self._finished.add(index)
        self.stopped = self.ended or len(self._finished) >= len(self._candidates)
        for part in map(fields_of, listed(dig(candidate, "content", "parts"))):
            parts = self._parts.get(index)
            if parts and _continues(parts[-1], part):
                self._extend(parts[-1], "text", part["text"])
            elif self._keeps(part):
                self._parts.setdefault(index, []).append(dict(part))
        grounding = candidate.get("groundingMetadata")
        self._is_grounded |= bool(grounding or candidate.get("urlContextMetadata"))
        searches = len(listed(dig(grounding, "webSearchQueries")))
        # Before Gemini 3, the fee is for the request and not for each search.
        self.billing.count(web_searches=min(searches, 1) if "gemini-2" in self.model else searches)
        if index == 0:
            self.ending = "content_filter" if _FILTERED.fullmatch(reason) else abnormal(reason) or self.ending
            chosen = listed(dig(candidate, "logprobsResult", "chosenCandidates"))
            # A value of 0 is left out.
            self._take_logprobs([{"logprob": dig(token, "logProbability") or 0} for token in chosen])
            self._take_ids(None, [dig(token, "tokenId") for token in chosen])

    def _entries(self) -> list[Any]:
        return [{"role": "model", "parts": self._parts[min(self._parts)]}] if self._parts else []

    def _folded(self, entries: list[Any]) -> Fields:
        candidates = [
            rest | {"index": index, "content": {"role": "model", "parts": self._parts.get(index, [])}}
            for index, rest in sorted(self._candidates.items())
        ]
        if candidates and self.tokens.logprobs:
            pairs = zip_longest(self.tokens.logprobs, self.tokens.ids)
            chosen = [{"logProbability": value, "tokenId": token} for value, token in pairs]
            candidates[0]["logprobsResult"] = {"chosenCandidates": chosen}
        return {"candidates": candidates}

    def _alternatives(self) -> list[Any]:
        others = (part for index in sorted(self._parts)[1:] for part in self._parts[index])
        return [{"role": "model", "parts": [part]} for part in others if "text" not in part]


def _continues(last: Fields, part: Fields) -> bool:
    """Whether a part is more of the same text. One with a signature must go back as it came."""
    is_plain = last.keys() == part.keys() and part.keys() <= {"text", "thought"}
    return is_plain and last.get("thought") == part.get("thought") and isinstance(part.get("text"), str)


def _of_kind(usage: Any, key: str, modality: str) -> int:
    counts = (each for each in listed(dig(usage, key)) if dig(each, "modality") == modality)
    return sum(token_count(each, "tokenCount") or 0 for each in counts)
