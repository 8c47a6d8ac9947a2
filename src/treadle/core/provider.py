"""A provider as the user describes it in the config."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from treadle.core.content import Value

Api = Literal["anthropic", "openai", "openai-chat", "google"]
PerMillion = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(gt=0)]


class Price(Value, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cache reads and writes cost `input` unless stated."""

    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None


class ModelConfig(Value, frozen=True, forbid_unknown_fields=True):
    context_window: Count | None = None
    max_output: Count | None = None
    price: Price | None = None


class ProviderConfig(Value, frozen=True, forbid_unknown_fields=True):
    """A `[providers.NAME]` table. Under a built-in name it overrides only what it sets."""

    api: Api | None = None
    base_url: str | None = None
    headers: dict[str, str] = {}
    key_env: str | None = None
    key_command: str | None = None
    # The system's keyring holds the key, under the provider's name.
    keyring: bool = False
    # The header that carries the key, where it is not the API's usual one.
    key_header: str | None = None
    max_requests: Count | None = None
    stall_timeout: Annotated[float, Meta(gt=0)] | None = None
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    models: dict[str, ModelConfig] = {}


def provider_key(name: str) -> str:
    """Returns one spelling for `llama.cpp` and `LlamaCpp`, and for `gemini` and `google`."""
    key = re.sub(r"[-_.]", "", name.lower())
    return "google" if key == "gemini" else key
