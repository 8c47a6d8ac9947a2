"""The wire APIs, under the names that a provider's `api` setting takes."""

from treadle.models.apis.base import WireApi
from treadle.models.apis.chat import ChatApi
from treadle.models.apis.gemini import GeminiApi
from treadle.models.apis.messages import MessagesApi
from treadle.models.apis.responses import ResponsesApi

APIS: dict[str, type[WireApi]] = {
    "anthropic": MessagesApi,
    "openai": ResponsesApi,
    "openai-chat": ChatApi,
    "google": GeminiApi,
}
