"""No cut leaves a part of a key, which masking would not recognise."""

import pytest

from proveout_common.model_apis.sending import describe_request
from proveout_common.text.truncation import end_of, start_of
from proveout_protos.requests_pb2 import ENDING_WHOLE, ModelResponse
from proveout_runner.model_requests.reading import read


@pytest.mark.parametrize("key", ["sk-" + "K3y" * 15, "eyJ" + "K3y" * 400], ids=["short", "long"])
@pytest.mark.parametrize("cut", [start_of, end_of])
def test_a_key_is_kept_whole_or_left_out(cut, key):
    text = f"It said: {key} and then no more."
    for length in range(1, len(text) + 2):
        kept = cut(text, length)
        assert key in kept or "3" not in kept
        assert kept and len(kept) < length + 256


def test_a_text_that_is_one_word_is_still_cut():
    assert start_of("x" * 5000, 80) == end_of("x" * 5000, 80) == "x" * 80


def test_a_servers_long_error_is_cut_between_words():
    key = "K3y" * 15
    request = describe_request("chat", "http://localhost/v1/chat/completions", {}, b"{}")
    response = ModelResponse(status=500, ending=ENDING_WHOLE, body=f"{'a ' * 485}{key} more".encode())
    assert key in read(request, response).error.message
