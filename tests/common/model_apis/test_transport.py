import gzip
import random
import zlib

import httpx
import pytest

from proveout_common.host import zstd
from proveout_common.model_apis.transport import unpacked

BODY = random.Random(0).randbytes(3000) + bytes(2**20)
PACKED = {
    "": BODY,
    "utf-8": BODY,
    "gzip": gzip.compress(BODY),
    "deflate": zlib.compress(BODY),
    "Deflate": zlib.compress(BODY, wbits=-zlib.MAX_WBITS),
    "zstd": zstd.compress(BODY[:5]) + zstd.compress(BODY[5:]),
    "zstd, gzip": gzip.compress(zstd.compress(BODY)),
}


async def read(encoding, data, at_once):
    async def arriving():
        for at in range(0, len(data), at_once):
            yield data[at : at + at_once]

    response = httpx.Response(200, headers={"content-encoding": encoding}, content=arriving())
    return b"".join([piece async for piece in unpacked(response)])


@pytest.mark.parametrize("at_once", [100, 2**30])
@pytest.mark.parametrize("encoding", PACKED)
async def test_a_body_comes_out_whole(encoding, at_once):
    assert await read(encoding, PACKED[encoding], at_once) == BODY


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "br", "gzip," * 5])
async def test_a_body_that_cannot_be_decompressed_is_an_error_of_the_response(encoding):
    with pytest.raises(httpx.DecodingError):
        await read(encoding, b"\x1f\x8b nothing of the kind", 100)
