"""Lets `npm install` succeed where husky's folder is read-only.

Before version 9, husky writes its own script there at each install, and fails the install if it
cannot. The user's hooks run that script, so commands get a copy to write instead.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.jobs.job import Launch
from treadle.jobs.sandbox.layout import Layer, Layout
from treadle.util.files import digest, under

FOLDER = "_"
SCRIPT = "husky.sh"
# Version 9 has this one too, and gives up without failing.
NEWER_SCRIPT = "h"


def arrange(launch: Launch, layout: Layout, hooks: Path, *, mounts: bool) -> tuple[Launch, Layout]:
    """Without `mounts` husky is switched off, and so a command's commit runs none of its hooks."""
    own = hooks / FOLDER
    script = own / SCRIPT
    if not script.is_file() or (own / NEWER_SCRIPT).exists() or under(script, layout.hidden):
        return launch, layout
    if not mounts:
        return replace(launch, env={**launch.env, "HUSKY": "0"}), layout
    copy = layout.temp.with_name(f"husky-{digest(f'{script} {script.stat().st_ctime_ns}', 12)}")
    if not copy.exists():
        draft = Path(tempfile.mkdtemp(dir=copy.parent))
        shutil.copytree(own, draft, symlinks=True, dirs_exist_ok=True)
        # Another command may have been quicker.
        with suppress(OSError):
            draft.rename(copy)
    return launch, replace(layout, layers=(*layout.layers, Layer(own, copy)))
