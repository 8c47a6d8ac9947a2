"""The server's side of each wire API. It shares no code with the clients that it tests."""

from treadle.testing.apis import chat, gemini, messages, responses
from treadle.testing.apis.base import Api

APIS = (chat.API, messages.API, responses.API, gemini.API)


def api_at(path: str) -> Api | None:
    return next((api for api in APIS if path.endswith(api.path_endings)), None)
