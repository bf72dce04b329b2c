"""How each vendor refuses a request, and tells of its limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

from proveout.testing._limits import Level
from proveout.testing._script import HttpError

Json = dict[str, Any]

_WRONG_KEY = "Invalid API key for the scripted model."
_GOOGLE_TYPE = "type.googleapis.com/google.rpc."


@dataclass(frozen=True, kw_only=True)
class _DetailedError(HttpError):
    """An error with more fields in its body than a script can give."""

    details: Mapping[str, Any] = field(default_factory=dict)


class Vendor:
    """OpenAI's ways, which most servers copy."""

    _KINDS: Mapping[int, str] = {
        401: "authentication_error",
        403: "permission_error",
        404: "not_found_error",
        429: "rate_limit_error",
        529: "overloaded_error",
    }
    _CLIENTS_FAULT, _SERVERS_FAULT = "invalid_request_error", "api_error"

    def error_body(self, error: HttpError) -> Json:
        fields = {"message": _message(error), "type": self._kind(error), "param": None}
        return {"error": fields | {"code": error.code or None} | _details(error)}

    def error_headers(self, error: HttpError) -> Mapping[str, str]:
        return error.headers

    def wrong_key(self) -> HttpError:
        return HttpError(401, _WRONG_KEY, code="invalid_api_key")

    def limit_headers(self, levels: Sequence[Level]) -> dict[str, str]:
        headers = {}
        for level in levels:
            headers[f"x-ratelimit-limit-{level.unit}"] = str(level.limit)
            headers[f"x-ratelimit-remaining-{level.unit}"] = str(level.remaining)
            headers[f"x-ratelimit-reset-{level.unit}"] = _duration(level.reset)
        return headers

    def rate_limit(self, level: Level, model: str) -> HttpError:
        """The refusal of a request that does not fit `level`."""
        period = _period(level).replace("minute", "min")
        short = f" ({level.unit[0]}p{period[0]})".upper() if period in ("min", "day") else ""
        what = (
            f"{model} in organization org-scripted on {level.unit} per {period}{short}: Limit {level.limit}"
        )
        if level.wait == math.inf:
            headers = {}
            message = (
                f"Request too large for {what}, Requested {level.requested}. "
                "The input or output tokens must be reduced in order to run successfully."
            )
        else:
            headers = _retry_after(level) | {"retry-after-ms": str(math.ceil(level.wait * 1000))}
            message = (
                f"Rate limit reached for {what}, Used {level.used}, Requested {level.requested}. "
                f"Please try again in {_duration(level.wait)}."
            )
        details = {"type": level.unit}
        return _DetailedError(429, message, code="rate_limit_exceeded", headers=headers, details=details)

    def _kind(self, error: HttpError) -> str:
        return self._KINDS.get(
            error.status, self._SERVERS_FAULT if error.status >= 500 else self._CLIENTS_FAULT
        )


class _Azure(Vendor):
    def error_body(self, error: HttpError) -> Json:
        return {"error": {"code": error.code or str(error.status), "message": _message(error)}}

    def wrong_key(self) -> HttpError:
        return HttpError(401, "Access denied due to invalid subscription key or wrong API endpoint.")

    def limit_headers(self, levels: Sequence[Level]) -> dict[str, str]:
        return {name: value for name, value in super().limit_headers(levels).items() if "reset" not in name}

    def rate_limit(self, level: Level, model: str) -> HttpError:
        # Azure tells a request that can never fit to come back in a day.
        seconds = 86400 if level.wait == math.inf else math.ceil(level.wait)
        message = (
            "Requests to the ChatCompletions_Create Operation under Azure OpenAI API have exceeded "
            f"{'token' if level.unit == 'tokens' else 'call'} rate limit of your current OpenAI S0 pricing "
            f"tier. Please retry after {seconds} seconds."
        )
        return HttpError(429, message, headers={"retry-after": str(seconds)})


class _Anthropic(Vendor):
    def error_body(self, error: HttpError) -> Json:
        return {
            "type": "error",
            "error": {"type": error.code or self._kind(error), "message": _message(error)},
        }

    def wrong_key(self) -> HttpError:
        return HttpError(401, _WRONG_KEY)

    def limit_headers(self, levels: Sequence[Level]) -> dict[str, str]:
        headers = {}
        for level in levels:
            full = datetime.now(UTC) + timedelta(seconds=level.reset, microseconds=999_999)
            headers[f"anthropic-ratelimit-{level.unit}-limit"] = str(level.limit)
            headers[f"anthropic-ratelimit-{level.unit}-remaining"] = str(level.remaining)
            headers[f"anthropic-ratelimit-{level.unit}-reset"] = full.strftime("%Y-%m-%dT%H:%M:%SZ")
        return headers

    def rate_limit(self, level: Level, model: str) -> HttpError:
        unit = "input tokens" if level.unit == "tokens" else level.unit
        message = (
            f"This request would exceed the rate limit for your organization of {level.limit:,} {unit} per "
            f"{_period(level)}. Please reduce the prompt length or the maximum tokens requested, or try "
            "again later."
        )
        return HttpError(429, message, headers=_retry_after(level))


class _Google(Vendor):
    _KINDS: Mapping[int, str] = {
        401: "UNAUTHENTICATED",
        403: "PERMISSION_DENIED",
        404: "NOT_FOUND",
        429: "RESOURCE_EXHAUSTED",
        503: "UNAVAILABLE",
        504: "DEADLINE_EXCEEDED",
    }
    _CLIENTS_FAULT, _SERVERS_FAULT = "INVALID_ARGUMENT", "INTERNAL"

    def error_body(self, error: HttpError) -> Json:
        fields = {"code": error.status, "message": _message(error), "status": error.code or self._kind(error)}
        return {"error": fields | _details(error)}

    def wrong_key(self) -> HttpError:
        info = {"@type": f"{_GOOGLE_TYPE}ErrorInfo", "reason": "API_KEY_INVALID", "domain": "googleapis.com"}
        message = "API key not valid. Please pass a valid API key."
        return _DetailedError(400, message, details={"details": [info]})

    def limit_headers(self, levels: Sequence[Level]) -> dict[str, str]:
        return {}

    def rate_limit(self, level: Level, model: str) -> HttpError:
        period = "Day" if _period(level) == "day" else "Minute"
        metric, quota = {
            "requests": ("generate_requests_per_model", f"GenerateRequestsPer{period}PerProjectPerModel"),
            "tokens": (
                "generate_content_input_token_count",
                f"GenerateContentInputTokensPerModelPer{period}",
            ),
        }[level.unit]
        violation = {
            "quotaMetric": f"generativelanguage.googleapis.com/{metric}",
            "quotaId": quota,
            "quotaDimensions": {"location": "global", "model": model},
            "quotaValue": str(level.limit),
        }
        details = [
            {"@type": f"{_GOOGLE_TYPE}QuotaFailure", "violations": [violation]},
            {"@type": f"{_GOOGLE_TYPE}RetryInfo", "retryDelay": f"{_retry_after(level)['retry-after']}s"},
        ]
        message = "You exceeded your current quota, please check your plan and billing details."
        return _DetailedError(429, message, details={"details": details})


class _Bedrock(Vendor):
    _KINDS: Mapping[int, str] = {
        403: "AccessDeniedException",
        404: "ResourceNotFoundException",
        408: "ModelTimeoutException",
        424: "ModelErrorException",
        429: "ThrottlingException",
        503: "ServiceUnavailableException",
    }
    _CLIENTS_FAULT, _SERVERS_FAULT = "ValidationException", "InternalServerException"

    def error_body(self, error: HttpError) -> Json:
        return {"message": _message(error)}

    def error_headers(self, error: HttpError) -> Mapping[str, str]:
        kind = f"{error.code or self._kind(error)}:http://internal.amazon.com/coral/com.amazon.bedrock/"
        return {"x-amzn-errortype": kind, **error.headers}

    def wrong_key(self) -> HttpError:
        message = "The security token included in the request is invalid."
        return HttpError(403, message, code="UnrecognizedClientException")

    def limit_headers(self, levels: Sequence[Level]) -> dict[str, str]:
        return {}

    def rate_limit(self, level: Level, model: str) -> HttpError:
        return HttpError(429, f"Too many {level.unit}, please wait before trying again.")


OPENAI, AZURE, ANTHROPIC, GOOGLE, BEDROCK = Vendor(), _Azure(), _Anthropic(), _Google(), _Bedrock()


def _message(error: HttpError) -> str:
    return error.message or next((status.phrase for status in HTTPStatus if status == error.status), "Error")


def _details(error: HttpError) -> Json:
    return dict(error.details) if isinstance(error, _DetailedError) else {}


def _period(level: Level) -> str:
    return {1.0: "second", 60.0: "minute", 3600.0: "hour", 86400.0: "day"}.get(level.per, f"{level.per:g}s")


def _retry_after(level: Level) -> dict[str, str]:
    return {"retry-after": str(math.ceil(level.per if level.wait == math.inf else level.wait))}


def _duration(seconds: float) -> str:
    """A time as Go prints it, such as 20ms, 1.5s or 6m0s."""
    milliseconds = math.ceil(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, milliseconds = divmod(milliseconds, 60_000)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{milliseconds / 1000:g}s"
