"""Who is heard: requests for this server's own name, from no other site, with the token."""

import hmac
from pathlib import Path

from aiohttp import web
from yarl import URL

from treadle.daemon.discovery import TOKEN_FILE, token_of
from treadle.server.routing import Refused

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})


def check_addressing(request: web.Request, hosts: frozenset[str]) -> None:
    """Refuses other hosts and origins: a page elsewhere can resolve, or post, to this machine."""
    own_address = (request.get_extra_info("sockname") or ("",))[0]
    target = _parsed(f"http://{request.headers.get('Host', '')}")
    if not target.host or target.host not in {*LOOPBACK_NAMES, own_address, *hosts}:
        raise Refused(
            403,
            "this server does not answer to that host name",
            "To add a name, run `treadle service stop`, and then "
            "`treadle service start --allow-host NAME`.",
        )
    if "Origin" in request.headers:
        origin = _parsed(request.headers["Origin"])
        same = (origin.host, origin.explicit_port) == (target.host, target.explicit_port)
        # A proxy may have put our own address in the place of the name that it serves us under.
        proxied = origin.host in hosts and origin.host != target.host
        if not (same or proxied):
            raise Refused(403, "requests from another site are refused")


def _parsed(text: str) -> URL:
    try:
        url = URL(text)
        # These are parsed on first use.
        _ = url.host, url.explicit_port
    except ValueError:
        return URL()
    return url


class BearerToken:
    """Authenticates by the home's token, as it was when the daemon started."""

    def __init__(self, home: Path) -> None:
        self._token = token_of(home).encode()

    async def __call__(self, request: web.Request) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), self._token)
        if not matches or scheme.lower() != "bearer":
            raise Refused(
                401,
                "the token is missing or wrong",
                f"Send `Authorization: Bearer` with the contents of TREADLE_HOME/{TOKEN_FILE}.",
            )
