"""Which browsers are the user's: pairing, cookies, and the files that anyone may load."""

from pathlib import Path

from aiohttp import web

from treadle.core.errors import NotFound
from treadle.daemon import devices
from treadle.runtime.runtime import Runtime
from treadle.server.auth import BearerToken
from treadle.server.routing import Body, HttpCall, Refused, Route, as_json
from treadle.server.sessions import Empty
from treadle.server.web.rendering import FOLDER, PageUpdate, change, page, respond
from treadle.util.files import digest

PROOF_HEADER = "X-Treadle-Proof"
# The longest that browsers keep one.
COOKIE_SECONDS = 400 * 86_400
HOW_TO_PAIR = "Run `treadle web` on the machine itself, or `treadle pair` for a phone."
MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = {
    path.name: MEDIA_TYPES[path.suffix]
    for path in (FOLDER / "static").iterdir()
    if path.suffix in MEDIA_TYPES
}


def cookie_name(home: Path) -> str:
    """Names this home's cookie. Daemons on one host share cookies, whatever their ports."""
    return f"treadle-{digest(home, 8)}"


class TokenOrDevice:
    """Authenticates by the bearer token, or else as a paired browser."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cookie = cookie_name(runtime.home)
        self._token = BearerToken(runtime.home)

    async def __call__(self, request: web.Request) -> None:
        cookie = request.cookies.get(self._cookie)
        if cookie is None or request.headers.get("Authorization", "").lower().startswith("bearer"):
            return await self._token(request)
        proof = None if request.method == "GET" else request.headers.get(PROOF_HEADER, "")
        if not await devices.recognise(self._runtime, cookie, proof):
            raise Refused(401, "this browser is not signed in", HOW_TO_PAIR)
        return None


def cookie_of(call: HttpCall) -> str:
    return call.request.cookies.get(cookie_name(call.runtime.home), "")


class Pairing(Body, frozen=True):
    code: str
    name: str = ""


async def pairing_page(call: HttpCall, now: bool = False) -> web.Response:
    """Signs in with the code in the link's fragment, which no preview or proxy is sent."""
    return respond("pair", now=now, bare=True)


async def pair(call: HttpCall, body: Pairing) -> web.Response:
    made = await devices.pair(call.runtime, body.code, body.name, cookie_of(call))
    if made is None:
        raise Refused(401, "this link has been used, or is too old", HOW_TO_PAIR)
    response = as_json(PageUpdate(go="/", proof=made.proof))
    response.set_cookie(
        cookie_name(call.runtime.home),
        made.cookie,
        max_age=COOKIE_SECONDS,
        httponly=True,
        # With Strict, a link in a notification would open the page signed out.
        samesite="Lax",
        # Behind a proxy, only the browser knows whether its own connection has TLS.
        secure=call.request.headers.get("Origin", "").startswith("https:"),
    )
    return response


async def revoke(call: HttpCall, id: str, body: Empty) -> PageUpdate:
    await devices.revoke(call.runtime, id)
    return PageUpdate(go="/settings")


async def static_file(call: HttpCall, name: str) -> web.StreamResponse:
    if name not in FILES:
        raise NotFound("there is no such file")
    headers = {"Content-Type": f"{FILES[name]}; charset=utf-8", "Cache-Control": "no-cache"}
    return web.FileResponse(FOLDER / "static" / name, headers=headers)


ROUTES = [
    page("/pair", pairing_page, public=True),
    change("/pair", pair, public=True),
    change("/devices/{id}/revoke", revoke),
    Route("GET", "/static/{name}", static_file, public=True, media="*/*", documented=False),
]
