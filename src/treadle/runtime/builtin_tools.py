"""The tools that depend on the run: `apply_patch` on its model, the web's on its settings."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.tools.apply_patch import ApplyPatch
from treadle.tools.base import Tool
from treadle.tools.edit import Edit
from treadle.tools.fetch import Fetch

# The names of the models that were trained on `apply_patch`, whoever serves them.
PATCHING_MODELS = re.compile(r"\b(gpt-(4\.1|[5-9]|oss)|codex)", re.IGNORECASE)


class PatchAsEdit(ApplyPatch):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return names is None or self.name in names or Edit.name in names


class PatchByName(ApplyPatch):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return names is not None and self.name in names


class WithheldEdit(Edit):
    def granted_by(self, names: Collection[str] | None) -> bool:
        return False


# A tool that is not offered stays known, to recover a call made before a change of model.
FOR_PATCHING_MODELS: Sequence[Tool[Any]] = (WithheldEdit(), PatchAsEdit())
FOR_OTHER_MODELS: Sequence[Tool[Any]] = (PatchByName(),)
FETCH = Fetch()


class ExtraTools(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        settings, place = self.session.state.settings, self.session.place
        patches = PATCHING_MODELS.search(settings.model.partition("/")[2])
        tools = list(FOR_PATCHING_MODELS if patches else FOR_OTHER_MODELS)
        if not settings.options.get("offline"):
            tools.append(FETCH)
            if search := place.config.search:
                from treadle.tools.search import Search

                tools.append(Search(search, place.env.get(search.key_env, "").strip()))
        return tools


def features(session: Session) -> list[Feature]:
    return [ExtraTools(session)]
