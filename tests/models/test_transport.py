"""A request's body reaches the server whole, however it is sent."""

import pytest

from tests.models.support import Talk
from treadle.models.transport import JOINED_BYTES
from treadle.testing import say


@pytest.mark.parametrize("size", [10, JOINED_BYTES])
async def test_a_body_arrives_whole_whether_joined_or_in_pieces(scripted, connect, size):
    scripted.script(say("hello"))
    talk = Talk(connect(scripted.url), "x" * size)
    assert (await talk.step()).text == "hello"
    assert scripted.requests[0].first == "x" * size
