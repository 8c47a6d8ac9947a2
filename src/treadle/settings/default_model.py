"""Records the user's choice of model in the home's config, and leaves the rest as it was."""

from collections.abc import Mapping
from pathlib import Path

import tomlkit

from treadle.core.errors import UsageError
from treadle.settings.config import FILE_NAME, read_layer
from treadle.settings.validation import read_text
from treadle.util.files import replace_file


def save_choice(home: Path, model: str, provider: str, settings: Mapping[str, object]) -> None:
    """`settings` go into the provider's table."""
    path = (home / FILE_NAME).resolve()
    before = read_layer(path) if path.exists() else {}
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    if before.get("model") != model:
        # They were set for the model that is being replaced.
        _remove(document, "base_url", "context_window")
    _remove(document, "model")
    document["model"] = model
    if settings:
        providers = document.setdefault("providers", tomlkit.table(is_super_table=True))
        providers.setdefault(provider, {}).update(settings)
    try:
        replace_file(path, tomlkit.dumps(document).encode(), check=read_layer)
    except (OSError, UsageError):
        raise UsageError(
            f"cannot change {path}", f'Set model = "{model}" in it yourself.'
        ) from None


def _remove(document: tomlkit.TOMLDocument, *keys: str) -> None:
    for key in list(document):
        if key.lower().replace("-", "_") in keys:
            del document[key]
