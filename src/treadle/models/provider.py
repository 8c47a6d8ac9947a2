"""A provider: its profile, with the user's config over it, and what its models share."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

from treadle.core.errors import ModelError, UsageError
from treadle.core.provider import ProviderConfig
from treadle.core.regex import lazy_compile
from treadle.models.apis import APIS
from treadle.models.apis.base import WireApi
from treadle.models.keys import MIN_SECRET_CHARS, ApiKey
from treadle.models.profiles import PROFILES, Profile
from treadle.models.retries import Gate
from treadle.util.urls import http_url, sendable

if TYPE_CHECKING:
    from treadle.models.clouds.base import Cloud

EXAMPLE_URL = "http://127.0.0.1:8080/v1"
_HEADER_NAME = lazy_compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SECRET_HEADER = lazy_compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


class Provider:
    def __init__(
        self, name: str, config: ProviderConfig, env: Mapping[str, str], max_requests: int
    ) -> None:
        profile = PROFILES.get(name)
        # A cloud's credentials must not go to a server that only bears the cloud's name.
        if profile is None or (profile.only_when_named and (config.api or config.base_url)):
            profile = Profile("openai-chat", key_optional=not config.key_env)
        self._env = env
        self.name = name
        self.config = config
        self.profile = profile
        self.api_name = config.api or profile.api
        self.base_url = config.base_url or profile.base_url
        self.stall_timeout = config.stall_timeout or profile.stall_timeout
        key_envs = (config.key_env,) if config.key_env else profile.key_envs
        # The key that the user has given Treadle. A cloud can do without.
        self.given_key = ApiKey(env, key_envs, config.key_command, name if config.keyring else None)
        self.lacks_key = not (self.given_key.available or profile.key_optional or profile.cloud)
        self.shared_envs = tuple(each for each in profile.shared_envs if each != config.key_env)
        # What the user is told with the first request.
        self.notice = ""
        # By host, since `--base-url` can name several servers, each with its own limits.
        self.gates = defaultdict[str, Gate](lambda: Gate(config.max_requests or max_requests))

    def at(self, url: SplitResult) -> "Provider":
        """The provider whose credentials may go to this base URL."""
        return self

    def interpret(self, error: ModelError) -> ModelError:
        """The error, with what only this provider's own codes say of it."""
        return error

    @cached_property
    def cloud(self) -> "Cloud | None":
        if self.profile.cloud is None:
            return None
        from treadle.models.clouds.bedrock import Bedrock
        from treadle.models.clouds.vertex import Vertex

        return (Bedrock if self.profile.cloud == "bedrock" else Vertex)(self._env)

    @cached_property
    def models(self) -> tuple[str, ...]:
        """The full names of the models that are offered. The first is the default."""
        usual = map(self.cloud.local_name if self.cloud else str, self.profile.models)
        return tuple(f"{self.name}/{id}" for id in dict.fromkeys([*usual, *self.config.models]))

    @cached_property
    def api(self) -> type[WireApi]:
        return self.cloud.api if self.cloud else APIS[self.api_name]

    @cached_property
    def key(self) -> ApiKey:
        return self.cloud.key if self.cloud and not self.given_key.available else self.given_key

    def factor(self, model: str) -> float:
        """What the price table's figure for the model is multiplied by."""
        return self.cloud.price_factor(model) if self.cloud else 1

    def authorized(
        self, url: str, key: str, body: bytes | None, model: str = ""
    ) -> tuple[str, dict[str, str]]:
        """A request's final URL and headers. A listing has no body and no model."""
        # The secret half of an AWS key signs, and is never sent.
        signs = self.cloud and self.cloud.key.current.id
        headers = self.headers("" if signs else key)
        return self.cloud.authorized(url, headers, body, model) if self.cloud else (url, headers)

    def check(self) -> None:
        """Refuses a key or a header that cannot be sent."""
        self.key.check()
        for name, value in self.headers("key").items():
            if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
                raise UsageError(
                    f"the header {name!r} of the provider {self.name} cannot be sent",
                    "Its name has to be one word, and its value one line.",
                )

    def headers(self, key: str) -> dict[str, str]:
        headers = dict(self.api.headers)
        if key:
            name = (self.config.key_header or self.api.key_header).lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        return headers | {name.lower(): value for name, value in self.config.headers.items()}

    @property
    def has_used_key(self) -> bool:
        """Until then nothing has been fetched, and a cloud's modules are not loaded."""
        return "key" in vars(self)

    def secrets(self) -> set[str]:
        values = set((self.key if self.has_used_key else self.given_key).known)
        for name, value in self.config.headers.items():
            if _SECRET_HEADER.search(name):
                values.add(value.strip().rpartition(" ")[2])
        return {value for value in values if len(value) >= MIN_SECRET_CHARS}

    def hint(self, error: ModelError) -> str:
        """What the user can do about an error that asking again did not mend."""
        if self.cloud and error.status == 404:
            return self.cloud.not_found_hint
        if error.fault == "auth":
            if self.cloud and not self.given_key.available:
                return f"Check that this account may use the model. {self.cloud.sign_in_hint}"
            if self.key.available:
                return f"Check the key from {self.key.source}."
            return f"Set {self.key.source or 'key_env for the provider in the config'}."
        if error.status == 429 and error.retry_after:
            return f"The provider lifts its limit in {error.retry_after / 60:,.1f} minutes."
        if error.fault == "quota":
            return "Add credit or raise the account's limit, or choose another model."
        if error.status == 404 or 300 <= (error.status or 0) < 400:
            return "Check the model's name and the base URL."
        return ""


def parse_base_url(text: str) -> SplitResult:
    url = http_url(text)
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


def endpoint(base: SplitResult, api: WireApi, prefix: str = "") -> str:
    path, _, query = api.path(base.path.rstrip("/") + prefix).partition("?")
    query = "&".join(filter(None, [base.query, query]))
    return sendable(base._replace(path=path, query=query, fragment=""))
