"""Describes what trusting a project would enable."""

import json
import os
from pathlib import Path

from treadle.core.text import visible
from treadle.onboarding import instructions
from treadle.settings import claude, claude_trust, config, trust

OUTSIDE = "instructions that import or link to files outside the project"


class TrustReview:
    """What trust enables. Nothing is cut short or masked: the user must see what will run."""

    def __init__(self, home: Path, root: Path) -> None:
        # The hashes come first, so that an edit made meanwhile is never trusted unseen.
        own = trust.fingerprint(home, root)
        before = trust.last_trusted(home, root, own)
        self.changed = sorted({name for name, _ in before.items() ^ own.items()})
        self._added = own.keys() - before.keys()
        self.settings = {
            str(path.relative_to(root)): dict(config.leaves(config.read_layer(path)))
            for path in config.project_files(home, root)
        }
        items, scripts = claude.needing_trust(home, root)
        self._items = {os.path.relpath(path, root): listed for path, listed in items.items()}
        self._home, self._root = home, root
        self._outside = instructions.needing_trust(home, root)
        self._items |= {OUTSIDE: self._outside} if self._outside else {}
        every = tuple(item for listed in self._items.values() for item in listed)
        self.files = trust.Shown(own, claude_trust.Accepted(every, scripts))
        self._names = list(dict.fromkeys([*own, *self._items, *scripts]))
        self._new: set[str] = set()
        if records := list(claude_trust.accepted(home, root).values()):
            self._new = set(every).difference(*(record.items for record in records))
            self.changed += [name for name, listed in self._items.items() if self._new & {*listed}]
            if all(record.scripts != scripts for record in records):
                self.changed += sorted(dict(records[-1].scripts.items() ^ scripts.items()))
                self._added |= scripts.keys() - records[-1].scripts.keys() - own.keys()

    def is_granted(self) -> bool:
        records = claude_trust.accepted(self._home, self._root).values()
        waiting = set(self._outside).difference(*(record.items for record in records))
        return not waiting and trust.is_trusted(self._home, self._root)

    def as_dict(self) -> dict[str, object]:
        settings = self.settings | {name: {"enables": each} for name, each in self._items.items()}
        return {"files": self._names, "changed": self.changed, "settings": settings}

    def lines(self) -> list[str]:
        """Returns the review as text. No name or value can pass for a line of its own."""
        lines = []
        for name in sorted({*self._names, *self.changed}):
            change = "  (changed)" if name in self._names else "  (removed)"
            change = "  (new)" if name in self._added else change
            lines.append(name + (change if name in self.changed else ""))
            for key, value in self.settings.get(name, {}).items():
                lines.append(f"  {key} = {json.dumps(value, ensure_ascii=False)}")
            for item in self._items.get(name, ()):
                lines.append(f"  {item}" + ("  (new)" if item in self._new else ""))
        return [visible(line).replace("\n", "\\n") for line in lines]
