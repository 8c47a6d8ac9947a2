"""What an editor sends, in our terms."""

import base64
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from acp import schema

from treadle.core.errors import UsageError
from treadle.settings.mcp import McpServer
from treadle.transcript.markdown import fenced


def typed(blocks: Sequence[object]) -> tuple[str, list[bytes]]:
    """The text, with attached files after it, and the images."""
    text, attached, images = "", "", []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                text += block.text
            case schema.ImageContentBlock():
                images.append(_decoded(block.data))
            case schema.ResourceContentBlock():
                text += f" {_name(block.uri)} "
            case schema.EmbeddedResourceContentBlock(
                resource=schema.TextResourceContents() as file
            ):
                text += f" {_name(file.uri)} "
                attached += f"\n\n{_name(file.uri)}:\n{fenced(file.text)}"
            case schema.EmbeddedResourceContentBlock():
                text += f" {_name(block.resource.uri)} "
            case _:
                raise UsageError("a prompt can hold only text, images and files")
    return text.strip() + attached, images


def _name(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if urlsplit(uri).scheme == "file" else uri


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("an image of the prompt is not in base64") from None


def servers(given: Sequence[object] | None) -> dict[str, McpServer]:
    found = {}
    for each in given or ():
        if isinstance(each, schema.McpServerStdio):
            env = {variable.name: variable.value for variable in each.env}
            found[each.name] = McpServer(each.command, tuple(each.args), env)
        elif isinstance(each, schema.HttpMcpServer | schema.SseMcpServer):
            headers = {header.name: header.value for header in each.headers}
            found[each.name] = McpServer(url=each.url, headers=headers, transport=each.type)
    return found
