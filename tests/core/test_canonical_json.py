import collections
import enum
import hashlib
import json
import math
import random
import struct
import threading
import types
from collections.abc import Mapping

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from proveout.core import canonical_json
from proveout_core import fingerprint, fingerprints

EXACT = 2**53 - 1

texts = st.text() | st.text('ab"\\\n\x00\x1f\x7fé\ud7ff\ue000\uffff😀', max_size=300)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-EXACT, EXACT)
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=30,
)


def nested(depth):
    value = 0
    for level in range(depth):
        value = [value] if level % 2 else {"a": value}
    return value


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "values"])
def test_the_published_vectors(shared_data, name):
    given = json.loads((shared_data / f"rfc8785/input/{name}.json").read_bytes())
    assert canonical_json(given) == (shared_data / f"rfc8785/output/{name}.json").read_bytes()


@settings(max_examples=200)
@given(values)
def test_it_agrees_with_the_rfc8785_package(value):
    expected = rfc8785.dumps(value)
    assert canonical_json(value) == expected
    assert fingerprint(value) == hashlib.sha256(expected).hexdigest()


def test_random_doubles_agree_with_the_rfc8785_package():
    doubles = [n for (n,) in struct.iter_unpack("d", random.Random(0).randbytes(160_000)) if math.isfinite(n)]
    doubles += [10.0**power for power in range(-30, 30)]
    assert canonical_json(doubles) == rfc8785.dumps(doubles)


def test_keys_sort_by_utf16_code_units():
    keys = ["", "a", "aa", "\x7f", "é", "\ud7ff", "😀", "\U0010ffff", "\ue000", "\uffff"]
    assert list(json.loads(canonical_json(dict.fromkeys(reversed(keys))))) == keys


def test_tuples_mappings_and_subclasses_are_their_plain_values():
    class Colour(str, enum.Enum):  # noqa: UP042 - its str() is not its value
        RED = "red"

    class Level(enum.IntEnum):
        HIGH = 3

    class Ratio(float):
        pass

    value = types.MappingProxyType(
        {
            Colour.RED: (Level.HIGH, Colour.RED, Ratio(0.5), True),
            "point": collections.namedtuple("Point", "x y")(1, 2),
            "ordered": collections.OrderedDict(b=1, a=2),
        }
    )
    assert canonical_json(value) == b'{"ordered":{"a":2,"b":1},"point":[1,2],"red":[3,"red",0.5,true]}'


@pytest.mark.parametrize(
    ("part", "error", "says"),
    [
        (EXACT + 1, ValueError, "integer beyond"),
        (-EXACT - 1, ValueError, "integer beyond"),
        (10**30, ValueError, "integer beyond"),
        (math.nan, ValueError, "NaN or infinite"),
        (-math.inf, ValueError, "NaN or infinite"),
        ("a\ud800", ValueError, "lone surrogate"),
        ({"\udc00": 1}, ValueError, "lone surrogate"),
        (b"bytes", TypeError, "of type bytes"),
        ({1, 2}, TypeError, "of type set"),
        ({1: 2}, TypeError, "key of type int"),
    ],
)
def test_a_refusal_says_what_and_where(part, error, says):
    with pytest.raises(error, match=rf'^value\["rows"\]\[1\].*{says}'):
        canonical_json({"rows": [0, part]})


@pytest.mark.parametrize("function", [canonical_json, fingerprint])
def test_a_cycle_is_refused_but_a_shared_part_is_not(function):
    shared = [1]
    assert function([shared, shared]) == function([[1], [1]])
    shared.append({"back": shared})
    with pytest.raises(ValueError, match=r'value\[1\]\["back"\] contains itself'):
        function(shared)


def test_depth_is_limited_and_fits_a_small_stack():
    written = []
    previous = threading.stack_size(1024 * 1024)
    try:
        thread = threading.Thread(target=lambda: written.append(canonical_json(nested(1000))))
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert written == [b'[{"a":' * 500 + b"0" + b"}]" * 500]
    with pytest.raises(ValueError, match="more than 1000 levels"):
        canonical_json(nested(1001))


def test_a_mapping_that_misbehaves_gives_an_error():
    class Repeating(Mapping):
        __getitem__ = staticmethod(lambda key: {"a": 1}[key])
        __len__ = staticmethod(lambda: 2)

        def __init__(self, keys):
            self.listed = keys

        def __iter__(self):
            return iter(self.listed)

    with pytest.raises(ValueError, match="occurs twice"):
        canonical_json(Repeating("aa"))
    with pytest.raises(KeyError):
        canonical_json(Repeating("ab"))


def test_fingerprints_tell_apart_what_canonical_json_refuses():
    distinct = [2**53, 2**53 + 1, float(2**53), str(2**53), 2**64, 2**64 + 1, -(2**64), float(2**64)]
    distinct += [10**5000, 10**5000 + 1, 10**18, 1e18]
    distinct += [math.nan, math.inf, -math.inf, None, "NaN", "inf"]
    distinct += [
        "\ud800",
        "\ud801",
        "\ufffd",
        "\\ud800",
        "?",
        "😀",
        "\ud83d\ude00",
        {"\ud800": 1},
        {"\ud801": 1},
    ]
    assert len(set(fingerprints(distinct))) == len(distinct)


def test_a_batch_gives_each_values_fingerprint():
    rows = [{"row": number, "text": "x" * 700_000 * (number % 2)} for number in range(60)]
    assert fingerprints(rows) == fingerprints(iter(rows)) == [fingerprint(row) for row in rows]
    assert fingerprints([]) == []
