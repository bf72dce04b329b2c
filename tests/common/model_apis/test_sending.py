import gzip
import json
import zlib

import pytest

from proveout_common.host import zstd
from proveout_common.model_apis.formats.paths import may_ask_a_model
from proveout_common.model_apis.sending import Decoder, describe_request, kept_headers, key_digest, with_usage

URL = "https://example.com/v1/chat/completions"
SIGNED = "AWS4-HMAC-SHA256 Credential=hush/20270101/us-east-1/bedrock/aws4_request, Signature=1234"


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (URL, {"authorization": "Bearer hush"}),
        (URL, {"authorization": SIGNED}),
        (URL, {"x-api-key": "hush", "cookie": "hush", "x-their-own": "hush"}),
        (URL, {"api-key": "hush"}),
        (URL, {"x-goog-api-key": "hush"}),
        (f"{URL}?key=hush", {}),
        (URL.replace("//", "//hush@"), {}),
    ],
)
def test_a_key_is_told_only_as_a_digest_which_is_the_same_wherever_it_stands(url, headers):
    request = describe_request("chat", url, headers, b"{}")
    assert (request.url, request.key_digest) == (URL, key_digest("hush"))
    assert b"hush" not in request.SerializeToString()


def test_an_unknown_parameter_tells_requests_apart_and_is_not_shown():
    one, other = (describe_request("chat", f"{URL}?alt=sse&x={x}", {}, b"") for x in ("hush", "other"))
    assert one.url == other.url == f"{URL}?alt=sse"
    assert one != other
    assert b"hush" not in one.SerializeToString()


def test_an_unknown_header_tells_requests_apart_and_a_clients_own_do_not():
    def described(route, **more):
        return describe_request("chat", URL, {"x-route": route} | more, b"")

    assert described("small") != described("large")
    assert described("small") != described("small", **{"x-stainless-read-timeout": "1"})
    assert described("small") == described("small", cookie="a", traceparent="b", **{"x-stainless-os": "c"})


def test_of_a_responses_headers_only_those_on_its_type_and_on_limits_are_kept():
    kept = {"content-type": "a/b", "retry-after-ms": "5", "x-ratelimit-limit-requests": "9"}
    assert kept_headers(kept | {"set-cookie": "hush"}) == kept


def test_only_a_chat_stream_that_asks_for_no_usage_is_changed():
    changed = with_usage("chat", {"stream": True, "stream_options": {"other": 1}})
    assert json.loads(changed)["stream_options"] == {"other": 1, "include_usage": True}
    assert with_usage("chat", json.loads(changed)) is None
    assert with_usage("chat", {}) is with_usage("responses", {"stream": True}) is None


@pytest.mark.parametrize(
    ("encoding", "raw"),
    [
        ("identity", b"one two"),
        ("gzip", gzip.compress(b"one ", mtime=0) + gzip.compress(b"two", mtime=0)),
        ("deflate", zlib.compress(b"one two")),
        ("deflate", zlib.compress(b"one two", wbits=-15)),
        ("zstd", zstd.compress(b"one ") + zstd.compress(b"two")),
        ("zstd, GZIP", gzip.compress(zstd.compress(b"one two"), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("size", [1, 1000])
def test_a_body_is_decoded_in_pieces_of_any_size(encoding, raw, size):
    decoder = Decoder(encoding)
    assert b"".join(decoder.decode(raw[at : at + size]) for at in range(0, len(raw), size)) == b"one two"


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "br", "unheard-of"])
def test_a_body_that_is_not_in_its_encoding_is_an_error(encoding):
    with pytest.raises(ValueError, match=encoding):
        Decoder(encoding).decode(b"\xff plain text")


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/completions", b'{"model": "m", "prompt": "Hi"}', True),
        ("/v1/audio/transcriptions", b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nm', True),
        ("/model/meta.llama3/invoke", b'{"prompt": "Hi"}', True),
        ("/v1/models/imagen:predict", b"{}", True),
        ("/v1/messages/count_tokens", b'{"model": "m"}', False),
        ("/v1/traces/ingest", b'{"data": [{"model": "m"}]}', False),
        ("/orders", b'"model" is no JSON', False),
    ],
)
def test_a_request_in_no_known_format_may_still_be_a_models(path, body, expected):
    assert may_ask_a_model(f"https://example.com{path}", body) is expected
