"""Writes what `treadle init` has proved into the project's config, and keeps the rest of it."""

from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from treadle.core.errors import UsageError
from treadle.settings import trust
from treadle.settings.config import FILE_NAME, read_layer
from treadle.settings.project import PROJECT_FOLDER
from treadle.settings.validation import read_text
from treadle.util.files import replace_file


def config_file(root: Path) -> Path:
    return root / PROJECT_FOLDER / FILE_NAME


def updated(root: Path, check: str | Sequence[str], setup: str, hosts: Sequence[str]) -> str:
    """The text of the project's config with these in it."""
    path = config_file(root)
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    document[_spelling(document, "until")] = check
    for name, key, value in (("workspace", "setup", setup), ("sandbox", "hosts", list(hosts))):
        if value:
            table = document.setdefault(_spelling(document, name), tomlkit.table())
            table[_spelling(table, key)] = value
    return tomlkit.dumps(document)


def _spelling(table: MutableMapping[str, Any], key: str) -> str:
    return next((each for each in table if each.lower() == key), key)


def write(home: Path, root: Path, text: str) -> bool:
    """Says whether it is trusted now: not if the project has more that nobody has reviewed."""
    path = config_file(root)
    if not path.resolve().is_relative_to(root):
        raise UsageError(f"{path} leads out of the project", "Remove that link.")
    reviewed = not trust.fingerprint(home, root) or trust.is_trusted(home, root)
    try:
        path.parent.mkdir(exist_ok=True)
        replace_file(path, text.encode(), check=read_layer)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if reviewed:
        trust.grant(home, root, trust.fingerprint(home, root))
    return reviewed
