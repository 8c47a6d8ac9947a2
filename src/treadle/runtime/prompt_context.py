"""Puts instructions, the list of skills and the role into the prompt."""

import asyncio
from functools import partial
from itertools import takewhile
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import Action, Ceiling, allows
from treadle.core.keys import Note
from treadle.core.text import one_line
from treadle.runtime import INSTRUCTIONS_DUE
from treadle.runtime.feature import Feature
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.instruction_access import objection_to, shown
from treadle.runtime.permissions import policy_for
from treadle.settings.instructions import InstructionReader
from treadle.settings.options import ROLE_PROMPT
from treadle.settings.project import levels
from treadle.settings.skills import Skill, list_skills, skill_lines
from treadle.tools.base import Outcome
from treadle.util.files import digest

if TYPE_CHECKING:
    from treadle.runtime.instruction_notices import WaitingInstructions

# The digests of what the user has been told is left out.
NAMED = Note[list[str]]("instructions.named")
MAX_NAMED = 10
MAX_NAMED_CHARS = 300
LATEST_FILES = 3
MAX_OFFERED_RULES = 100


class InstructionFiles(Feature):
    """Quotes the instruction files, as read when a runner takes the session or at a reload.

    Those that hold for only some files follow as notices, once the model works on such a file.
    """

    async def open(self) -> None:
        session, folders = self.session, levels(self.session.cwd)
        reader = InstructionReader(folders[0], partial(objection_to, session, at_start=True))
        originals: dict[Path, Path] = {}
        if not session.state.settings.grant.seal:
            reader.read_users(session.runtime.home, session.environment.env)
            if session.state.settings.checkout:
                originals = dict(zip(folders, levels(session.project), strict=False))
        for folder in folders:
            reader.read_folder(folder, originals.get(folder))
        quoted = [
            f'<instructions from="{each.source.path}">\n{shown(session, each)}\n</instructions>'
            for each in reader.passages
        ]
        offered = [
            f"- {rule.source.path}: {rule.description}"
            for rule in reader.rules
            if rule.description and not rule.globs
        ]
        self._reader, self._section = reader, _section("instructions.md", quoted)
        self._offered = _section("rules.md", offered[:MAX_OFFERED_RULES])
        if surplus := offered[MAX_OFFERED_RULES:]:
            reader.refusals.append(f"{len(surplus)} rules, past {MAX_OFFERED_RULES} descriptions.")
        self._waiting: WaitingInstructions | None = None
        # Calls that run side by side each add to one note.
        self._noting = asyncio.Lock()

    def prompt(self) -> str:
        can_read = "read" in self.session.feature_set.offered
        return "\n\n".join(filter(None, [self._section, self._offered if can_read else ""]))

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        """Notes what is due before the result is committed, so that no crash can lose it."""
        if not (action.reads or action.changes or action.command):
            return outcome
        waiting = self._waiting_instructions()
        places = waiting.places_of(action)
        if new := [place for place in places if waiting.for_places([place])]:
            async with self._noting:
                due = INSTRUCTIONS_DUE.get(self.session.state) or []
                await self.session.commit(INSTRUCTIONS_DUE.event([*due, *new]))
        return outcome

    async def before_request(self) -> None:
        state, due = self.session.state, INSTRUCTIONS_DUE.get(self.session.state)
        events: list[ev.Event] = [INSTRUCTIONS_DUE.event(None)] if due else []
        if notices := self._notices(due or []):
            events += [ev.PromptChanged(text, state.sections) for text in notices.values()]
            events.append(INSTRUCTIONS_DUE.event(None, f"following {', '.join(notices)}"))
        problems = [*self._reader.refusals, *(self._waiting.problems if self._waiting else ())]
        if problems and not (state.settings.delegated or state.settings.grant.seal):
            events += self._naming(problems)
        if events:
            await self.session.commit(*events)

    def _notices(self, due: list[str]) -> dict[str, str]:
        state = self.session.state
        unanswered = takewhile(lambda turn: not isinstance(turn, ev.Reply), reversed(state.history))
        said = (turn for turn in unanswered if isinstance(turn, ev.Message))
        prompts = [turn.text for turn in said if turn.source == "user" and "@" in turn.text]
        # The model goes on with its latest files, whose instructions a compaction may have taken.
        goes_on = state.compacted and not state.context and not state.run.overflows
        latest = [*state.seen][-LATEST_FILES:] if goes_on else []
        if not (due or prompts or latest):
            return {}
        waiting = self._waiting_instructions()
        found = waiting.for_places([*waiting.places(latest), *due])
        found += [notice for prompt in prompts for notice in waiting.for_prompt(prompt)]
        return {notice.name: notice.text for notice in found}

    def _naming(self, problems: list[str]) -> list[ev.Event]:
        """Names, once, what only a run can know to be left out."""
        named, clean = NAMED.get(self.session.state) or [], self.session.environment.clean_text
        # Without the root, a sentence is the same after the session has moved to a worktree.
        short = (each.replace(f"{self._reader.root}/", "") for each in sorted(problems))
        if not (new := {key: each for each in short if (key := digest(each, 8)) not in named}):
            return []
        lines = [f"Left out: {one_line(clean(each), MAX_NAMED_CHARS)}" for each in new.values()]
        if len(lines) > MAX_NAMED:
            lines[MAX_NAMED:] = [f"And {len(lines) - MAX_NAMED:,} more."]
        return [NAMED.event([*named, *new], "\n".join(lines))]

    def _waiting_instructions(self) -> "WaitingInstructions":
        if self._waiting is None:
            from treadle.runtime.instruction_notices import WaitingInstructions

            self._waiting = WaitingInstructions(self.session, self._reader)
        return self._waiting


class Skills(Feature):
    async def open(self) -> None:
        session = self.session
        skills, _ = list_skills(session.runtime.home, session.cwd)
        skills = {n: s for n, s in skills.items() if allows(session.state.settings.grant.skills, n)}
        denied = policy_for(session).denied_path_filter()
        lines, _ = skill_lines(s for s in skills.values() if not denied(realpath(s.path)))
        self._section = _section("skills.md", lines)
        self._binding = [s for s in skills.values() if s.invocation.disallowed and not s.manual]
        # Two reads at once would each narrow the same old grant.
        self._narrowing = asyncio.Lock()

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        """Holds the rest of the run to the `disallowed-tools` of a skill that the model loads."""
        session = self.session
        for skill in (each for each in self._binding if _loads(action, outcome, each)):
            from treadle.settings.role_fields import deny_rules

            denied = deny_rules(skill.invocation.disallowed, str(skill.path))
            said = f"the skill {skill.name} denies {', '.join(denied)} for the rest of this run"
            async with self._narrowing:
                before = session.state.settings
                if (after := before.narrow(Ceiling(run_deny=denied))) != before:
                    await session.commit(ev.SettingsChanged(after, said))
            outcome = replace(outcome, text=f"{outcome.text.rstrip()}\n[{said}]")
        return outcome

    def prompt(self) -> str:
        return self._section if "read" in self.session.feature_set.offered else ""


class RolePrompt(Feature):
    def prompt(self) -> str:
        return ROLE_PROMPT.get(self.session.state.settings) or ""


def _loads(action: Action, outcome: Outcome, skill: Skill) -> bool:
    """Whether the call read the skill's file, or was a command that named and printed it."""
    if action.tool == "read":
        return not outcome.is_error and realpath(skill.path) in map(realpath, action.reads)
    opening = skill.body.strip().partition("\n")[0]
    return skill.path.name in (action.command or "") and opening in outcome.text


def _section(preface: str, parts: list[str]) -> str:
    return "\n".join([read_prompt(__file__, preface), *parts]) if parts else ""
