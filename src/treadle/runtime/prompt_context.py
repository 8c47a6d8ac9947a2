"""Puts instructions, the list of skills and the role into the prompt, and says what is left out."""

from collections.abc import Iterable
from os.path import realpath

from treadle.core.grant import allows
from treadle.core.live import Notice
from treadle.runtime.feature import Feature
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.permissions import policy_for
from treadle.runtime.resources import SharedResources
from treadle.runtime.session import Session
from treadle.settings.config import untrusted_notice
from treadle.settings.instructions import read_instructions
from treadle.settings.options import ROLE_PROMPT
from treadle.settings.skills import Skill, list_skills

# Every request carries the list.
MAX_SKILL_LIST_CHARS = 30_000
LEFT_OUT = "Left out: {}"


def _told(runtime: SharedResources) -> set[tuple[str, str]]:
    """What each session's user has been told, so that a chat does not repeat it at every turn."""
    return set()


class InstructionFiles(Feature):
    """Quotes the instruction files, as read when a runner takes the session or at a reload."""

    async def open(self) -> None:
        session = self.session
        texts, unread = read_instructions(session.runtime.home, session.cwd)
        denied = policy_for(session).denied_path_filter()
        texts = {path: text for path, text in texts.items() if not denied(realpath(path))}
        quoted = [f'<instructions from="{path}">\n{texts[path]}\n</instructions>' for path in texts]
        self._section = _section("instructions.md", quoted)
        _say(session, untrusted_notice(session.environment.config), *map(LEFT_OUT.format, unread))

    def prompt(self) -> str:
        return self._section


class Skills(Feature):
    async def open(self) -> None:
        session = self.session
        skills, broken = list_skills(session.runtime.home, session.cwd)
        skills = {n: s for n, s in skills.items() if allows(session.state.settings.grant.skills, n)}
        denied = policy_for(session).denied_path_filter()
        lines, surplus = _skill_lines(s for s in skills.values() if not denied(realpath(s.path)))
        self._section = _section("skills.md", lines)
        _say(session, *map(LEFT_OUT.format, (*broken, *surplus)))

    def prompt(self) -> str:
        return self._section if "read" in self.session.feature_set.offered else ""


class RolePrompt(Feature):
    def prompt(self) -> str:
        return ROLE_PROMPT.get(self.session.state.settings) or ""


def _say(session: Session, *texts: str) -> None:
    if session.state.settings.delegated:
        return
    for text in filter(None, texts):
        if (session.id, text) not in (said := session.runtime.shared(_told)):
            said.add((session.id, text))
            session.show(Notice(text))


def _skill_lines(skills: Iterable[Skill]) -> tuple[list[str], list[str]]:
    listed = [f"- {s.name} ({s.path}): {s.description}" for s in skills if not s.manual]
    size = 0
    for count, line in enumerate(listed):
        if (size := size + len(line)) > MAX_SKILL_LIST_CHARS:
            over = f"{len(listed) - count} skills, past {MAX_SKILL_LIST_CHARS:,} characters of list"
            return listed[:count], [f"{over}. /NAME still loads one."]
    return listed, []


def _section(preface: str, parts: list[str]) -> str:
    return "\n".join([read_prompt(__file__, preface), *parts]) if parts else ""
