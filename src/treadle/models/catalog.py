"""Lists the providers that one runner can reach, and opens a `Model` by its name."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.provider import ProviderConfig, provider_key
from treadle.models.keys import MIN_SECRET_CHARS, PLAN
from treadle.models.model import Model
from treadle.models.profiles import PROFILES
from treadle.models.provider import EXAMPLE_URL, Provider, parse_base_url
from treadle.models.transport import Transport
from treadle.util.urls import is_loopback, proxy_for

if TYPE_CHECKING:
    from treadle.models.listing import ModelRow

DEFAULT_MAX_REQUESTS = 256


class ProviderRow(Value, frozen=True):
    """A line of `treadle models`."""

    provider: str
    api: str
    base_url: str | None
    # The variable that holds the key or would, "key_command", "keyring" or "a ChatGPT plan".
    # Empty if no key is used.
    key_source: str
    key_set: bool
    # Nothing is missing from the set-up. No server is asked.
    usable: bool
    # Full names, as `--model` takes them.
    default: str | None
    models: tuple[str, ...]


class Models:
    """Opens models by name. They share connections and, by provider, a limit and a back-off."""

    def __init__(
        self,
        providers: Mapping[str, ProviderConfig],
        env: Mapping[str, str],
        *,
        max_requests: int = DEFAULT_MAX_REQUESTS,
        other_keys: Iterable[str] = (),
        signed_in_at: Path | None = None,
        default: str | None = None,
    ) -> None:
        """Sets up the providers. `other_keys` names more variables to keep as secret as theirs.

        `signed_in_at` is a home that has the file of a sign-in with ChatGPT.
        """
        self._env, self._default = env, default
        self._transport = Transport(max_requests)
        self._configured = {*map(provider_key, providers)}
        built_in = {provider_key(name): name for name in PROFILES}
        configs = dict.fromkeys(PROFILES, ProviderConfig())
        configs |= {
            built_in.get(provider_key(name), name): each for name, each in providers.items()
        }
        self._providers = {
            provider_key(name): Provider(name, config, env, max_requests)
            for name, config in configs.items()
        }
        # The environment variables that hold keys, which commands must not inherit.
        self.secret_names = frozenset(
            name
            for provider in self._providers.values()
            for name in provider.given_key.names + provider.profile.key_envs
            if name not in provider.shared_envs
        ).union(other_keys)
        if signed_in_at:
            from treadle.models.chatgpt.provider import in_place_of

            keyed = self._providers["openai"]
            self._providers["openai"] = in_place_of(keyed, signed_in_at, env, max_requests)

    def default(self) -> str:
        """The config's, or else the first of a plan or of a provider that is ready."""
        if self._default:
            return self._default
        providers = self._providers.values()
        rows = [self._row(each) for each in providers if not each.profile.only_when_named]
        for row in sorted(rows, key=lambda row: (row.key_source != PLAN, not row.key_set)):
            if row.default and (row.key_set or row.usable):
                return row.default
        for each in providers:
            if each.profile.only_when_named and each.config.models and not each.lacks_key:
                return f"{each.name}/{next(iter(each.config.models))}"
            if each.cloud and each.cloud.switched_on:
                return each.models[0]
        raise UsageError(
            "no model is named, and no API key is set",
            "Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or name a local model, as in"
            " --model ollama/qwen3.\n  `treadle login openai` signs in with a ChatGPT plan, and"
            " `treadle login PROVIDER` stores a key.\n  `treadle models` lists the providers;"
            " `treadle demo` needs no key.",
        )

    def open(self, name: str, base_url: str | None = None) -> Model:
        """Returns a model for one session to talk to. Nothing is sent yet."""
        provider, id = self._find(name)
        provider, url = self._address(provider, id, base_url)
        return Model(provider, id, url, proxy_for(url, self._env), self._transport)

    async def served(self, name: str, base_url: str | None = None) -> "list[ModelRow]":
        """Asks a provider for its chat models. Raises `ModelError` if it gives no list."""
        from treadle.models.listing import rows_of, served_by

        provider, url = self._address(self._named(name), "", base_url)
        served = await served_by(provider, url, proxy_for(url, self._env))
        return await asyncio.to_thread(rows_of, provider, served)

    async def described(self, names: Iterable[str]) -> "list[ModelRow]":
        """What the config and the price table know of these models. No server is asked."""
        from treadle.models.listing import ModelRow, rows_of
        from treadle.models.listing_formats import Served

        def row(name: str) -> ModelRow:
            try:
                provider, id = self._find(name)
                return rows_of(provider, [Served(id)])[0]
            except UsageError:
                return ModelRow(name)

        return await asyncio.to_thread(list, map(row, names))

    def _address(
        self, provider: Provider, id: str, base_url: str | None
    ) -> tuple[Provider, SplitResult]:
        """The base URL, and the provider that is ready to be asked there."""
        cloud = provider.cloud
        base_url = base_url or (cloud.base_url(id) if cloud else provider.base_url)
        if not base_url:
            raise UsageError(
                f"the provider {provider.name} has no base URL",
                f"Give --base-url, such as {EXAMPLE_URL}, or set its `base_url` in the config.",
            )
        url = parse_base_url(base_url)
        usual, provider = provider, provider.at(url)
        if provider.lacks_key and not is_loopback(url):
            does = "signs in with ChatGPT" if provider.name == "openai" else "stores a key"
            hint = (
                f"Set {provider.key.source}, or choose another model with --model.\n"
                f"  `treadle login {provider.name}` {does}."
                if provider is usual
                else f"A ChatGPT plan is used only at OpenAI's address. Set {provider.key.source}."
            )
            raise UsageError(f"no API key for {provider.name}", hint)
        if cloud:
            cloud.on_loopback |= is_loopback(url)
        provider.check()
        return provider, url

    def key_names(self, model: str) -> tuple[str, ...]:
        """The variables that the model's key would be taken from."""
        provider = self._of(model)
        if provider is None or provider.key.command:
            return ()
        return provider.key.names or provider.shared_envs

    @property
    def shared_keys(self) -> set[str]:
        """The shared variables without which a provider cannot be opened."""
        keyed = (each for each in self._providers.values() if not each.profile.cloud)
        return {name for provider in keyed for name in provider.shared_envs}

    def shared_names(self, model: str) -> tuple[str, ...]:
        """The variables that hold the model's key, and that others have for other work."""
        provider = self._of(model)
        return provider.shared_envs if provider else ()

    def is_for_other_work(self, model: str) -> bool:
        """Whether nothing says that the user has this provider's credentials for models."""
        provider = self._of(model)
        if not (provider and provider.profile.only_when_named):
            return False
        chosen = provider.cloud and (provider.cloud.in_use or provider.given_key.available)
        return not (chosen or provider_key(provider.name) in self._configured)

    def provider_name(self, text: str) -> str | None:
        """The provider of a model's full name, or of its own name in any spelling."""
        provider = self._of(text)
        return provider.name if provider else None

    def _of(self, model: str) -> Provider | None:
        return self._providers.get(provider_key(model.strip().partition("/")[0]))

    def provider_rows(self) -> list[ProviderRow]:
        return [self._row(provider) for provider in self._providers.values()]

    def secrets(self) -> set[str]:
        """Every key known so far. A `key_command` adds its own when it has run."""
        fixed, renewing = self._secret_sources
        return fixed.union(*[self._own_secrets(each) for each in renewing if each.has_used_key])

    def _own_secrets(self, provider: Provider) -> set[str]:
        """Without what its shared variables hold, which is masked by their names."""
        return provider.secrets() - {
            self._env.get(name, "").strip() for name in provider.shared_envs
        }

    @cached_property
    def _secret_sources(self) -> tuple[set[str], list[Provider]]:
        """The keys that cannot change, found once, and the providers whose keys can."""
        providers = self._providers.values()
        values = {self._env.get(name, "").strip() for name in self.secret_names}
        fixed = {value for value in values if len(value) >= MIN_SECRET_CHARS}
        fixed.update(*map(self._own_secrets, providers))
        return fixed, [each for each in providers if each.profile.cloud or each.key.fetched]

    async def close(self) -> None:
        await self._transport.close()

    def _find(self, name: str) -> tuple[Provider, str]:
        from difflib import get_close_matches

        prefix, slash, id = name.strip().partition("/")
        provider = self._providers.get(provider_key(prefix))
        if provider and id and id.isprintable():
            return provider, id
        if slash:
            self._named(prefix)
        usual = [each for each in self._providers.values() if not each.profile.only_when_named]
        known = [model for each in usual for model in each.models]
        example = get_close_matches(name, known, n=1, cutoff=0)[0]
        raise UsageError(
            f"{name!r} is not a model's full name", f"Write it as PROVIDER/NAME, such as {example}."
        )

    def _named(self, name: str) -> Provider:
        from difflib import get_close_matches

        if provider := self._providers.get(provider_key(name.strip())):
            return provider
        near = get_close_matches(provider_key(name), self._providers, n=1)
        guess = f"Did you mean {self._providers[near[0]].name}? " if near else ""
        raise UsageError(
            f"there is no provider named {name!r}", f"{guess}`treadle models` lists them all."
        )

    def _row(self, provider: Provider) -> ProviderRow:
        key_set = provider.key.available
        if cloud := provider.cloud:
            key_set = provider.given_key.available or cloud.in_use or bool(provider.config.models)
        try:
            usable = bool((key_set or not cloud) and self.open(f"{provider.name}/any"))
        except UsageError:
            usable = False
        return ProviderRow(
            provider=provider.name,
            api=provider.api_name,
            base_url=provider.base_url,
            key_source=provider.key.source,
            key_set=key_set,
            usable=usable,
            default=next(iter(provider.models), None),
            models=provider.models,
        )
