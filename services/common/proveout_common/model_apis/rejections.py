"""What a response without a completion means, and how long its server asks to be left alone."""

import enum
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from proveout_common.model_apis.bodies import decode, dig


class Cause(enum.Enum):
    """Why a server gave no completion, which decides what is done next."""

    KEY = enum.auto()
    QUOTA = enum.auto()
    MODEL = enum.auto()
    RATE_LIMIT = enum.auto()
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
_QUOTA_WORDS = re.compile(r"your credit balance is too low|you have reached your specified .*usage limit")
_KEY_WORDS = re.compile(r"api key not valid|api key expired|incorrect api key|invalid api key")
_MODEL_WORDS = re.compile(
    r"(?:invalid|unknown) model\b|\S+ is not a valid model"
    r"|(?:the )?model (?:\S+ )?(?:does not exist|not found)"
)
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|prompt is too long|request too large")
_FILTERED = re.compile(r"content_filter|content_policy|policy_violation|moderation")
OUTPUT_WORDS = re.compile(
    r"response.format|json.schema|json.object|output.config|output format|structured|grammar"
)


def classify(status: int, headers: Mapping[str, str], body: bytes) -> Rejection:
    """Reads an error response of a model API."""
    decoded = decode(body)
    error = dig(decoded, "error") or dig(decoded, 0, "error") or decoded
    message = error if isinstance(error, str) else dig(error, "message")
    if not isinstance(message, str):
        message = body.decode("utf-8", "replace")
    labels = (dig(error, name) for name in ("code", "type", "status", "param"))
    codes = " ".join(str(label) for label in (*labels, dig(error, "details", "error_code")) if label)
    # Some gateways answer 200 and put the real status in the body.
    meant = dig(error, "code") if status == 200 and type(dig(error, "code")) is int else status
    wait = retry_after(headers)
    cause = _cause(meant, codes.lower(), message[:2000].lower().strip(), told_to_wait=wait is not None)
    return Rejection(cause, f"HTTP {status}: {message.strip() or '(no message)'}", wait)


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
        return Cause.FINAL if words.startswith("request too large") else Cause.RATE_LIMIT
    if status == 413 or _TOO_LONG.search(f"{codes} {words}") or _FILTERED.search(f"{codes} {words}"):
        return Cause.FINAL
    if status == 403:
        return Cause.KEY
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
