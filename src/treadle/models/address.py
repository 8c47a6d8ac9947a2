"""Where a request goes: the endpoint's URL, and the proxy on the way."""

from collections.abc import Mapping
from ipaddress import ip_address
from string import punctuation
from urllib.parse import SplitResult, quote, unquote, urlsplit

from treadle.core.errors import UsageError
from treadle.models.apis.base import WireApi

EXAMPLE_URL = "http://127.0.0.1:8080/v1"


def parse_base_url(text: str) -> SplitResult:
    url = _http_url(text)
    if url is None:
        # What stands before an @ or after a ? may be a secret.
        shown = text.rpartition("@")[2].partition("?")[0]
        raise UsageError(
            f"the base URL {shown!r} is not an HTTP URL", f"Write it as {EXAMPLE_URL}."
        )
    if "@" in url.netloc:
        raise UsageError(
            "the base URL holds a user name or password, and a session's log records the URL",
            "Give the provider a key, or an Authorization entry in its `headers`.",
        )
    return url


def endpoint(base: SplitResult, api: WireApi) -> str:
    path, _, query = api.path(base.path.rstrip("/")).partition("?")
    query = quote("&".join(filter(None, [base.query, query])), safe=punctuation)
    return _sendable(base._replace(path=path, query=query, fragment=""))


def is_loopback(url: SplitResult) -> bool:
    try:
        return ip_address(url.hostname or "").is_loopback
    except ValueError:
        return url.hostname == "localhost"


def proxy_for(url: SplitResult, env: Mapping[str, str]) -> str | None:
    """The proxy that the usual variables name for a URL. Loopback is always reached directly."""
    names = [f"{url.scheme}_proxy", "all_proxy"]
    name = next((each for name in names for each in (name, name.upper()) if env.get(each)), None)
    if name is None or is_loopback(url):
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(url.netloc, {"no": env.get("no_proxy") or env.get("NO_PROXY", "")}):
        return None
    proxy = _http_url(env[name] if "://" in env[name] else f"http://{env[name].strip()}")
    if proxy is None:
        raise UsageError(
            f"{name} is not the URL of an HTTP proxy",
            f"Write it as http://HOST:PORT, or add {url.hostname} to NO_PROXY.",
        )
    # Left to itself, libcurl looks for a proxy on port 1080.
    if proxy.scheme == "http" and not proxy.port:
        proxy = proxy._replace(netloc=f"{proxy.netloc.removesuffix(':')}:80")
    return _sendable(proxy)


def proxy_secrets(proxy: str | None) -> set[str]:
    password = urlsplit(proxy or "").password
    return {password, unquote(password)} if password else set()


def _sendable(url: SplitResult) -> str:
    """libcurl takes a host only in ASCII, and a password only with its @ escaped."""
    login, at, host = url.netloc.rpartition("@")
    name = url.hostname or ""
    host = host.lower().replace(name, name.encode("idna").decode())
    return url._replace(netloc=quote(login, safe=":%") + at + host).geturl()


def _http_url(text: str) -> SplitResult | None:
    text = text.strip()
    try:
        url = urlsplit(text)
        addressed = url.hostname and url.hostname.encode("idna") and url.port != 0
    except ValueError:
        return None
    one_word = text.isprintable() and " " not in text
    return url if url.scheme in ("http", "https") and addressed and one_word else None
