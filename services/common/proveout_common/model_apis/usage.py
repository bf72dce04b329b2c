"""The `usage` object of each API, in buckets that do not overlap."""

from typing import Any

from proveout_common.model_apis.bodies import token_count
from proveout_protos.model_pb2 import Usage


def chat_usage(usage: Any) -> Usage:
    return _openai_usage(usage, "prompt_tokens", "completion_tokens")


def responses_usage(usage: Any) -> Usage:
    return _openai_usage(usage, "input_tokens", "output_tokens")


def messages_usage(usage: Any) -> Usage:
    return Usage(
        input=token_count(usage, "input_tokens"),
        cache_read=token_count(usage, "cache_read_input_tokens"),
        cache_write=token_count(usage, "cache_creation_input_tokens"),
        output=token_count(usage, "output_tokens"),
        reasoning=token_count(usage, "output_tokens_details", "thinking_tokens"),
    )


def _openai_usage(usage: Any, taken: str, given: str) -> Usage:
    prompt, output = token_count(usage, taken), token_count(usage, given)
    read = token_count(usage, f"{taken}_details", "cached_tokens")
    if read is None:
        read = token_count(usage, "prompt_cache_hit_tokens")
    written = token_count(usage, f"{taken}_details", "cache_write_tokens")
    reasoning = token_count(usage, f"{given}_details", "reasoning_tokens")
    # Some servers count reasoning beside the completion, not within it. Their total gives them away.
    if prompt and output and reasoning and token_count(usage, "total_tokens") == prompt + output + reasoning:
        output += reasoning
    return Usage(
        input=None if prompt is None else max(0, prompt - (read or 0) - (written or 0)),
        cache_read=read,
        cache_write=written,
        output=output,
        reasoning=reasoning,
    )
