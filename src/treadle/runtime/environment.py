"""What a run gets from the process that drives it. None of it is in the log."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.credentials import COLLECTOR_HEADERS, credentials
from treadle.core.errors import ToolError
from treadle.core.grant import Action, RunSettings
from treadle.models.catalog import Models
from treadle.runtime.secrets import Secrets
from treadle.runtime.variables import RestoredVariables
from treadle.settings.config import Config
from treadle.settings.options import with_model
from treadle.tools.base import Tool

E = TypeVar("E")
# A shorter key may be a placeholder such as "lm-studio", which PATH can hold by chance.
UNMISTAKABLE_CHARS = 20


class RunEnvironment(Struct, frozen=True, dict=True):
    config: Config
    env: Mapping[str, str]
    models: Models
    secrets: Secrets
    extra_tools: Sequence[Tool[Any]] = ()
    # Somebody is there to answer, so a parked run waits in the runner instead of leaving it.
    attended: bool = False
    # The program's type for the answer, whose own validators the recorded schema cannot hold.
    output_type: Any = None
    # Patterns of the variables that commands do not get. A session sets them from its settings.
    withheld: tuple[str, ...] = ()
    # What is stored of `env`, and what could not be restored. A fleet's run has none.
    variables: RestoredVariables | None = None

    def withholds(self, name: str) -> bool:
        """Whether no command gets the variable, whatever its value."""
        if COLLECTOR_HEADERS.fullmatch(name) and name not in self.config.sandbox.env:
            return True
        is_key = name in self.models.secret_names
        return is_key or any(fnmatchcase(name, pattern) for pattern in self.withheld)

    def using(self, model: str) -> "RunEnvironment":
        """Withholds the variables that are keys only to this model, unless the user gives them."""
        settled = (*self.withheld, *self.config.sandbox.env)
        names = [
            name
            for name in self.models.shared_names(model)
            if not any(fnmatchcase(name, pattern) for pattern in settled)
        ]
        return replace(self, withheld=(*self.withheld, *names)) if names else self

    def with_asked_model(self, settings: RunSettings, model: str) -> RunSettings:
        """Changes to a model that the agent names. Only the user can bring in a cloud account."""
        if model == settings.model:
            return settings
        provider = self.models.provider_name(model)
        in_use = map(self.models.provider_name, (settings.model, *settings.fallbacks))
        if provider not in in_use and self.models.is_for_other_work(model):
            raise ToolError(
                f"That model cannot be used: the user has not chosen {provider}. "
                f"A [providers.{provider}] table in their config would allow it."
            )
        return with_model(settings, model)

    @cached_property
    def command_env(self) -> dict[str, str]:
        """The variables without any key, under whatever name."""
        secrets = self.models.secrets()
        unmistakable = [secret for secret in secrets if len(secret) >= UNMISTAKABLE_CHARS]
        return {
            name: value
            for name, value in self.env.items()
            if not self.withholds(name)
            and value.strip() not in secrets
            and not any(secret in value for secret in unmistakable)
        }

    @cached_property
    def credential_names(self) -> list[str]:
        """The names of those of `command_env` that hold a credential."""
        return credentials(self.command_env)

    def clean_text(self, text: str) -> str:
        """Valid Unicode, without any secret that is known."""
        return self.secrets.apply(text.encode(errors="replace").decode(), self.models.secrets())

    def clean(self, item: E) -> E:
        """An event, message or action that is fit to be stored and shown."""
        # The model is never shown a secret, and its own words go back to it exactly as they were.
        if isinstance(item, ev.Reply):
            return item
        changes: dict[str, Any] = {}
        for name in ("text", "diff", "answer", "typed"):
            if (text := getattr(item, name, "")) and (cleaned := self.clean_text(text)) != text:
                changes[name] = cleaned
        if isinstance(action := getattr(item, "action", None), Action):
            changes["action"] = self.clean(action)
        return replace(item, **changes) if changes else item  # type: ignore[type-var]
