"""Signing in to a server. The SDK runs the flow, and keeps the tokens in the home."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp.client import oauth

from treadle.core.errors import TreadleError, UsageError
from treadle.settings.mcp import McpServer
from treadle.settings.validation import read_text

FOLDER = "mcp"
OpenUrl = Callable[[str], Awaitable[object]]


async def sign_in(
    server: McpServer,
    home: Path,
    connect: Callable[[oauth.AuthorizationHandler], Awaitable[None]],
    open_url: OpenUrl | None,
) -> None:
    """Signs the user in. `connect` tries the server once, and gives a refusal to the handler."""
    asked = False

    async def ask(auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        nonlocal asked
        asked = True
        await oauth.authorize_in_browser(auth, challenge, open_url=open_url)

    with _explaining():
        auth = _required(auth_for(server, home, ask))
        # The server's refusal says where to sign in, and for which scopes.
        await connect(ask)
        if not asked:
            await auth.authorize()


async def sign_out(server: McpServer, home: Path) -> None:
    with _explaining():
        await _required(auth_for(server, home)).delete_tokens()


def _required(auth: oauth.UserAuth | None) -> oauth.UserAuth:
    if auth is None:
        raise UsageError("only a server with a url and no Authorization header uses OAuth")
    return auth


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (oauth.OAuthError, ValueError) as error:
        raise TreadleError(f"OAuth failed: {error}") from None


def auth_for(
    server: McpServer, home: Path, ask: oauth.AuthorizationHandler | None = None
) -> oauth.UserAuth | None:
    """Sets OAuth up for a server. None for a command, or where the user sends own credentials."""
    if not server.url or "authorization" in map(str.lower, server.headers):
        return None
    client, as_itself = _client(server), server.grant_type == "client_credentials"
    settings = oauth.ServerSettings(
        client=client,
        issuer=None if client else server.issuer,
        grant=oauth.client_credentials if as_itself else None,
        # The SDK does not take this grant's scopes from the server. With none, the issuer chooses.
        scopes=(server.scopes or ()) if as_itself else server.scopes,
        redirect_uri=server.redirect_uri,
        allow_fixed_redirect_uri=bool(client),
    )
    app = oauth.OAuthApp(
        "Treadle",
        store=oauth.FileOAuthStore(home / FOLDER, encryption_key=None),
        authorization_handler=ask,
        server_settings={server.url: settings},
    )
    return app.auth(server.url, user_id="local")


def _client(server: McpServer) -> oauth.RegisteredClient | None:
    """The client that the user has registered, if any."""
    if not (server.issuer and server.client_id):
        return None
    return oauth.RegisteredClient(
        issuer=server.issuer,
        client_id=server.client_id,
        client_secret=server.client_secret,
        assertion_provider=_signer(server.client_id, server),
    )


def _signer(client: str, server: McpServer) -> oauth.AssertionProvider | None:
    if not (path := server.private_key_file):
        return None

    async def sign(audience: str) -> str:
        from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

        # The SDK keeps the text of its own errors, and of no other.
        try:
            key, algorithm = read_text(Path(path)), server.signing_algorithm
            jwt = SignedJWTParameters(
                issuer=client, subject=client, signing_key=key, signing_algorithm=algorithm
            )
            return await jwt.create_assertion_provider()(audience)
        except Exception as error:
            raise oauth.OAuthError(f"cannot sign with {path}: {error}") from None

    return sign
