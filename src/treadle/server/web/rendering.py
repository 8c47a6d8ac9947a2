"""Templates, the routes that serve them, and the headers that keep what they show inert."""

import json
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec
from aiohttp import web

from treadle.core.content import narration
from treadle.core.errors import TreadleError
from treadle.core.text import dollars, one_line, plain, visible
from treadle.server.routing import Call, Route, status_of

if TYPE_CHECKING:
    from jinja2 import Environment

FOLDER = Path(__file__).parent
HTML = "text/html"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}

Handler = Callable[..., Awaitable[Any]]


class Effect(TypedDict, total=False):
    """What the script does after a change. With nothing here, it only refreshes the page."""

    go: str
    # Shown where the page keeps its notices.
    html: str
    draft: str
    proof: str


def page(path: str, handler: Handler, *, public: bool = False) -> Route:
    """A page does its own authentication, so that a refusal is a page too."""

    @wraps(handler)
    async def show(call: Call, **arguments: Any) -> Any:
        try:
            if not public:
                await call.backend.authenticate(call.request)
            return await handler(call, **arguments)
        except TreadleError as error:
            status = status_of(error)
            response = respond("failure", error=error, bare=status == 401)
            response.set_status(status)
            if status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
            return response

    return Route("GET", path, show, public=True, media=HTML, documented=False)


def change(path: str, handler: Handler, *, public: bool = False) -> Route:
    return Route("POST", f"/web{path}", handler, public=public, documented=False)


def respond(template: str, /, **values: Any) -> web.Response:
    text = _environment().get_template(f"{template}.html").render(values)
    body = text.encode(errors="replace")
    return web.Response(body=body, content_type=HTML, charset="utf-8", headers=HEADERS)


def fragment(macro: str, *arguments: Any) -> str:
    """One of the macros in parts.html."""
    text = getattr(_environment().get_template("parts.html").module, macro)(*arguments)
    return str(text).strip().encode(errors="replace").decode()


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined
    from markupsafe import Markup

    from treadle.transcript import html as markup

    environment = Environment(
        loader=FileSystemLoader(FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "markdown": lambda text: Markup(markup.markdown(text)),
        # What is approved is shown as it is, with even its colours and carriage returns spelt out.
        "diff": lambda text: Markup(markup.diff(visible(text))),
        "narration": narration,
        "image": lambda image: Markup(markup.image(image)),
        "visible": visible,
        "plain": plain,
        "line": one_line,
        "money": dollars,
        "moment": lambda at: datetime.fromtimestamp(at).astimezone(),
        "folder": lambda path: visible(Path(path).name or path),
        "gist": gist,
        "spelt_out": spelt_out,
    }
    return environment


def gist(arguments: str) -> str:
    """A call's first text, which is its command, its path or its task, and its other short ones."""
    texts = [value for value in _fields(arguments).values() if isinstance(value, str)]
    return one_line(" · ".join(texts[:1] + [text for text in texts[1:] if "\n" not in text]), 200)


def spelt_out(arguments: str) -> str:
    """With code and commands in their own lines, and not in JSON's escapes."""
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in _fields(arguments).items()
    )


def _fields(arguments: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(arguments, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {"not JSON": arguments}
