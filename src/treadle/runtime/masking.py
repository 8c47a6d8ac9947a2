"""Learns of a call's secrets before its result is masked, and keeps commands from writing a mask.

`RunEnvironment.clean` masks each event as it is committed, with `core/masks.py`. The file tools put
the real values back themselves, in `tools/edit_base.py`.
"""

import asyncio
import os
import re
from contextlib import suppress

from msgspec.structs import replace

from treadle.core.credentials import is_env_file
from treadle.core.errors import ToolError
from treadle.core.grant import Action, Verdict
from treadle.core.masks import REDACTED, adds_a_mask, unmasked
from treadle.core.regex import lazy_compile
from treadle.runtime.feature import Feature
from treadle.runtime.secrets import MAX_FILE_BYTES
from treadle.runtime.session import Session
from treadle.settings.project import project_root
from treadle.tools.base import Outcome

MAX_WORDS = 200
WOULD_OVERWRITE = (
    f"{REDACTED} only stands for a secret, and this could write it over the real one in {{}}. "
    "Change that file with the file tools, which keep the real values, or append to it"
)
WOULD_ASSIGN = (
    f"{REDACTED} only stands for a secret, and is no value for a .env file. Copy the real lines "
    "with a command, as with cp or grep, and then edit the copy"
)
MENDED = f"[This wrote {REDACTED} over secrets in {{}}. Their real values were put back.]"
LOST = f"[This wrote {REDACTED} over secrets in {{}}, so the file was put back as it was.]"
_WORD = lazy_compile(r"[\w./~+@-]{2,300}")
_ASSIGNED = lazy_compile(rf"(?m)^\s*(export )?\w+ ?=.*{re.escape(REDACTED)}")


class Masking(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._secrets = session.environment.secrets
        # Calls that run side by side all wait for the search, and keep their order.
        self._searching = asyncio.Lock()
        # By call: the `.env` files as they were before its effect.
        self._before: dict[str, dict[str, str]] = {}

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        top, secrets = project_root(self.session.cwd), self._secrets
        async with self._searching:
            if secrets.search_is_due(top):
                await asyncio.to_thread(secrets.search, top)
        code = action.command or (action.summary if action.tool == "python" else "")
        named = self._paths_in(code) if "env" in code or REDACTED in code else []
        secrets.watch([*action.reads, *(change.path for change in action.changes), *named])
        # The call may move or delete a file, and print it too.
        secrets.refresh()
        if not (code or action.changes):
            return None
        if REDACTED in code:
            for path in named:
                if (text := _text_of(path)) != self.session.environment.clean_text(text):
                    return Verdict("deny", WOULD_OVERWRITE.format(path))
        # The real value may have been moved away first, so that there is nothing to put back.
        added = "\n".join(line[1:] for line in action.diff.split("\n") if line.startswith("+"))
        targets = [change.path for change in action.changes] or _WORD.findall(code)
        if _ASSIGNED.search(added if action.changes else code) and any(map(is_env_file, targets)):
            return Verdict("deny", WOULD_ASSIGN)
        return None

    async def before_effect(self, call: str, action: Action) -> None:
        if not action.changes:
            files = self._secrets.files
            self._before[call] = {path: _text_of(path) for path in files if files[path]}

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        """Puts back the secrets that a script or a cell has written a mask over."""
        remarks = []
        for path, old in self._before.pop(call, {}).items():
            if not adds_a_mask(new := _text_of(path), old):
                continue
            if (masked := self.session.environment.clean_text(old)) != old:
                mended = unmasked(new, old, masked)
                with suppress(OSError, ToolError):
                    await asyncio.to_thread(_save, path, old if mended is None else mended)
                    remarks.append((LOST if mended is None else MENDED).format(path))
        return replace(outcome, text="\n".join([outcome.text, *remarks])) if remarks else outcome

    def _paths_in(self, code: str) -> list[str]:
        words = list(dict.fromkeys(_WORD.findall(code)))[:MAX_WORDS]
        paths = (os.path.join(self.session.cwd, os.path.expanduser(word)) for word in words)
        return [os.path.normpath(path) for path in paths if os.path.isfile(path)]


def _text_of(path: str) -> str:
    """Reads a small file of text. Any other file gives nothing."""
    with suppress(OSError, UnicodeError):
        if os.path.isfile(path) and os.path.getsize(path) <= MAX_FILE_BYTES:
            with open(path, "rb") as file:
                return file.read().decode()
    return ""


def _save(path: str, text: str) -> None:
    from treadle.workspace import files

    # A command can have made it a link to a file that the command itself cannot write.
    if os.path.realpath(path) != path:
        raise ToolError(f"{path} is a link.")
    files.save(path, text.encode(), os.urandom(16).hex())
