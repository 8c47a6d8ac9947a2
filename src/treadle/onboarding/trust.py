"""Describes what trusting a project would enable."""

import json
from pathlib import Path

from treadle.core.text import visible
from treadle.settings import config, trust


class TrustReview:
    """What trust enables. Nothing is cut short or masked: the user must see what will run."""

    def __init__(self, home: Path, root: Path) -> None:
        # The hashes come first, so that an edit made meanwhile is never trusted unseen.
        self.files = trust.fingerprint(home, root)
        self.changed = trust.changes(home, root, self.files)
        self.settings = {
            str(path.relative_to(root)): dict(config.leaves(config.read_layer(path)))
            for path in config.project_files(home, root)
        }

    def as_dict(self) -> dict[str, object]:
        return {"files": list(self.files), "changed": self.changed, "settings": self.settings}

    def lines(self) -> list[str]:
        """Returns the review as text. No name or value can pass for a line of its own."""
        lines = []
        for name in sorted({*self.files, *self.changed}):
            change = "  (changed)" if name in self.files else "  (removed)"
            lines.append(name + (change if name in self.changed else ""))
            for key, value in self.settings.get(name, {}).items():
                lines.append(f"  {key} = {json.dumps(value, ensure_ascii=False)}")
        return [visible(line).replace("\n", "\\n") for line in lines]
