"""What a response without a completion means, and how long its server asks to be left alone."""

import enum
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from proveout_common.model_apis.bodies import decode, dig, listed


class Cause(enum.Enum):
    """Why a server gave no completion, which decides what is done next."""

    KEY = enum.auto()
    QUOTA = enum.auto()
    MODEL = enum.auto()
    RATE_LIMIT = enum.auto()
    # The request is larger than the key's whole rate limit, so no wait helps.
    OVER_LIMIT = enum.auto()
    # A fault of the server or the network, which may pass.
    TRANSIENT = enum.auto()
    TIMEOUT = enum.auto()
    # Something in the request, which a plainer one may avoid.
    REQUEST = enum.auto()
    # The model ran, and reached the token limit.
    OUTPUT_LIMIT = enum.auto()
    # The same request would fail again, but another may not.
    FINAL = enum.auto()


@dataclass(frozen=True)
class Rejection:
    cause: Cause
    # The status and the server's own words.
    detail: str
    retry_after: float | None = None


_QUOTA_CODE = re.compile(
    r"insufficient_quota|credit_balance|billing_|spend_limit|usage_limit_exceeded|budget_exceeded"
)
_QUOTA_WORDS = re.compile(
    r"your credit balance is too low|you have reached your specified .*usage limit|too many tokens per day"
)
_KEY_WORDS = re.compile(r"api key not valid|api key expired|incorrect api key|invalid api key")
_MODEL_WORDS = re.compile(
    r"(?:invalid|unknown) model\b|\S+ is not a valid model"
    r"|(?:the )?model (?:\S+ )?(?:does not exist|not found)|the provided model identifier is invalid"
)
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|(?:prompt|input) is too long|request too large"
    r"|input token count.{0,30} exceeds"
)
_FILTERED = re.compile(r"content_filter|content_policy|policy_violation|cyber_policy|moderation")
_RATE_CODE = re.compile(r"rate_limit|throttling|too_many_requests|resource_exhausted")
_WAIT_WORDS = re.compile(r"(?:try again|retry) (?:in|after) (?:(\d{1,4})m)?(\d{1,6}(?:\.\d+)?) ?(ms|s)")
OUTPUT_WORDS = re.compile(
    r"response.format|json.schema|json.object|output.config|output format|structured|grammar"
)


def classify(status: int, headers: Mapping[str, str], body: bytes) -> Rejection:
    """Reads an error response of a model API."""
    decoded = decode(body)
    error = dig(decoded, "error") or dig(decoded, 0, "error") or decoded
    message = error if isinstance(error, str) else dig(error, "message") or dig(error, "Message")
    if not isinstance(message, str):
        message = body.decode("utf-8", "replace")
    labels = (dig(error, name) for name in ("code", "type", "status", "param"))
    nested = (dig(error, "details", "error_code"), dig(error, "metadata", "error_type"))
    codes = " ".join(str(label) for label in (*labels, *nested) if label)
    codes, words, details = codes.lower(), message[:2000].lower().strip(), listed(dig(error, "details"))
    meant = _status_meant(dig(error, "code"), codes) if status == 200 else status
    wait = retry_after(headers)
    cause = _cause(meant, codes, words, told_to_wait=wait is not None)
    if cause is Cause.RATE_LIMIT and _is_daily(details):
        cause = Cause.QUOTA
    elif cause is Cause.RATE_LIMIT and wait is None:
        wait = _wait_in_body(details, words)
    return Rejection(cause, f"HTTP {status}: {message.strip() or '(no message)'}", wait)


def _status_meant(code: object, codes: str) -> int:
    """The status of an error that came in a stream, or from a gateway that answers 200 to everything."""
    if re.fullmatch(r"[1-5]\d\d", str(code), re.ASCII):
        return int(str(code))
    return 429 if _RATE_CODE.search(codes) else 200


def _is_daily(details: list[Any]) -> bool:
    """Whether Google names a limit for each day. It asks for a wait of seconds even then."""
    violations = (each for detail in details for each in listed(dig(detail, "violations")))
    return any("PerDay" in str(dig(violation, "quotaId")) for violation in violations)


def _wait_in_body(details: list[Any], words: str) -> float | None:
    """Google gives its wait as `retryDelay`, and an error within a stream has only its words."""
    delays = (
        f"retry in {delay}" for detail in details if isinstance(delay := dig(detail, "retryDelay"), str)
    )
    found = next(filter(None, map(_WAIT_WORDS.search, (*delays, words))), None)
    return found and int(found[1] or 0) * 60 + float(found[2]) / (1000 if found[3] == "ms" else 1)


def _cause(status: int, codes: str, words: str, *, told_to_wait: bool) -> Cause:
    """The cause of an error response.

    An error may echo the request, so only a code or a message's start can halt an experiment.
    """
    # Google says this of its limits per minute too.
    over_quota = words.startswith("you exceeded your current quota") and "resource_exhausted" not in codes
    if (
        status == 402
        or _QUOTA_CODE.search(codes)
        or _QUOTA_WORDS.match(words)
        or (over_quota and not told_to_wait)
    ):
        return Cause.QUOTA
    if status == 404 or "model_not_found" in codes or (status < 500 and _MODEL_WORDS.match(words)):
        return Cause.MODEL
    if status == 401 or _KEY_WORDS.match(words):
        return Cause.KEY
    if status == 429:
        return Cause.OVER_LIMIT if words.startswith("request too large") else Cause.RATE_LIMIT
    if status == 413 or _TOO_LONG.search(f"{codes} {words}") or _FILTERED.search(f"{codes} {words}"):
        return Cause.FINAL
    if status == 403:
        # OpenRouter passes a model's refusal on with this status.
        return Cause.FINAL if "refusal" in codes else Cause.KEY
    if "model output limit was reached" in words:
        return Cause.OUTPUT_LIMIT
    if status in (400, 422, 501) or (status == 500 and OUTPUT_WORDS.search(words)):
        return Cause.REQUEST
    return Cause.TRANSIENT if status >= 500 or status in (200, 408, 409, 425) else Cause.FINAL


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait that a response's headers ask for, in any of three forms.

    The names must be in lower case. A date is measured by the server's clock, if it gave that.
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            wait = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if 0 <= wait < math.inf:
            return wait
    if until := _date(headers.get("retry-after", "")):
        return max(0.0, (until - (_date(headers.get("date", "")) or datetime.now(UTC))).total_seconds())
    return None


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
