"""A scripted model behind a real HTTP server on loopback, for Treadle's tests and for yours."""

from treadle.testing.request import Message, Request
from treadle.testing.server import ScriptedModel
from treadle.testing.turns import Call, Failure, Turn, bash, call, empty, fail, raw_call, say, think

__all__ = [
    "Call",
    "Failure",
    "Message",
    "Request",
    "ScriptedModel",
    "Turn",
    "bash",
    "call",
    "empty",
    "fail",
    "raw_call",
    "say",
    "think",
]
