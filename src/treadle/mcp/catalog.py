"""What a server offers, and how a request to it can fail, in no type of the SDK's."""

from typing import Any

from treadle.core.content import Value
from treadle.core.errors import ToolError

Json = dict[str, Any]


class Hints(Value, frozen=True, rename="camel"):
    read_only_hint: bool = False
    idempotent_hint: bool = False
    destructive_hint: bool = False


class RemoteTool(Value, frozen=True, rename="camel"):
    name: str
    description: str = ""
    input_schema: Json = {}
    annotations: Hints = Hints()


class Catalog(Value, frozen=True):
    tools: tuple[RemoteTool, ...] = ()
    # Tools that cannot be offered, with the reason.
    left_out: dict[str, str] = {}
    instructions: str = ""
    has_resources: bool = False
    has_prompts: bool = False


class Notification(Value, frozen=True):
    method: str
    params: Json = {}


class Unavailable(ToolError):
    """The server did not take the request, so nothing has happened."""


class Disconnected(Unavailable):
    """The connection had ended before the request, which a new one may take."""


class Unanswered(ToolError):
    """The request may have reached the server, and no answer came."""


class TimedOut(Unanswered):
    """The server is too slow, so trying again would only double the wait."""
