"""Walks the user to a model: a provider, its key or address, and a model's name."""

import asyncio

from rich.text import Text
from textual.app import App

from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.models.catalog import ProviderRow
from treadle.models.keys import keep_in_keyring
from treadle.models.profiles import PROFILES
from treadle.models.provider import EXAMPLE_URL, parse_base_url
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.settings.config_edit import save_default_model
from treadle.tui.dialogs import InputScreen, Picker, PickerItem


async def choose_model(app: App[int], runtime: Runtime, environment: RunEnvironment) -> str | None:
    """Saves the choice in the home's config and returns the model. None if the user backs out."""
    rows = {row.provider: row for row in environment.models.provider_rows()}
    items = [PickerItem(name, _label(row)) for name, row in rows.items()]
    name = await app.push_screen_wait(Picker("Where does your model run?", items))
    if name is None:
        return None
    row = rows[name]
    settings: dict[str, str | bool] = {}
    if not row.base_url:
        if not (url := await app.push_screen_wait(InputScreen("The server's URL", EXAMPLE_URL))):
            return None
        parse_base_url(url)
        settings["base_url"] = url
    if _takes_key(row):
        title = f"Paste your {name} API key. It is kept in the system's keyring."
        if not (key := await app.push_screen_wait(InputScreen(title, secret=True))):
            return None
        try:
            await asyncio.to_thread(keep_in_keyring, name, key)
        except UsageError as error:
            otherwise = f"Nothing was saved. Set {row.key_source}, and start Treadle again."
            raise UsageError(error.message, error.hint or otherwise) from None
        settings["keyring"] = True
    usual = (row.default or "").partition("/")[2]
    if not (id := await app.push_screen_wait(InputScreen(f"Which model of {name}?", usual))):
        return None
    model = f"{name}/{id}"
    save_default_model(runtime.home, model, name, settings)
    return model


def _takes_key(row: ProviderRow) -> bool:
    profile = PROFILES.get(row.provider)
    lacks = not row.key_set and (not profile.key_optional if profile else not row.usable)
    return lacks or row.key_source == "keyring"


def _label(row: ProviderRow) -> Text:
    if row.key_set:
        need = f"has a key ({row.key_source})"
    else:
        need = "needs an API key" if _takes_key(row) else row.base_url or "any compatible server"
    return Text.assemble(f"{one_line(row.provider):<14}", (one_line(need), "dim"))
