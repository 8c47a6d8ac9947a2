"""Replaces a config file whole, so that a crash or a refusal leaves the old one as it was."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path


def replace_file(path: Path, content: bytes, check: Callable[[Path], object] | None = None) -> None:
    """`check` may refuse the new file by raising. A link and a mode stay; a new file is private."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if check:
            check(draft)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
