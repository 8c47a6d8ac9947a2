"""Judges one action by the mode and the rules.

An action is taken apart into what it does: the call, each file, each command. Each part may raise
an objection, and the strictest stands. So an allow rule for one part never excuses another.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from treadle.core.grant import Action, Mode, Rule, Rules, Verdict
from treadle.core.regex import lazy_compile
from treadle.jobs.sandbox import temp_folders
from treadle.policy import paths
from treadle.policy.paths import READERS, WRITERS, FileRules
from treadle.policy.rules import (
    ALLOW,
    CREATE,
    DOMAIN,
    ask,
    asked_by,
    by_argument,
    denied_by,
    exactly,
    matches,
    matches_host,
    named,
    strictest,
)

if TYPE_CHECKING:
    from treadle.policy.credential_guard import CredentialGuard

# It changes nothing here, but a URL can carry data away.
FETCH = "fetch"
SEALED_OFF = "out of this run's reach, which is its workspace and the installed tools"
# What marks an MCP name in which we had to replace a character. Other programs add no mark.
_MARK = lazy_compile(r"-[0-9a-f]{8}(?=__|$)")
_SITE = lazy_compile(r"https?://([^/?#]+)/")


class Policy:
    def __init__(
        self,
        mode: Mode,
        rules: Rules,
        cwd: Path,
        home: Path,
        temp: Path | None = None,
        is_cache: Callable[[str], bool] = lambda path: False,
        env: Mapping[str, str] = os.environ,
        is_sealed_off: Callable[[str], bool] | None = None,
        dependencies: Iterable[Path] = (),
        checkout: Path | None = None,
    ) -> None:
        """`temp` is the temporary folder of confined commands, which the file tools share.

        `is_cache` says whether a path is in a cache of which they can change only their own layer.
        `env` says where the user's credential files are. `is_sealed_off` is a sealed run's test of
        a path, and `dependencies` are the folders that it may not change.
        """
        self._dependencies = tuple(map(str, dependencies))
        self._is_cache, self._env, self._is_sealed_off = is_cache, env, is_sealed_off
        self.mode, self.rules, self.cwd, self.home, self.temp = mode, rules, cwd, home, temp
        self._files = FileRules(rules, cwd, home, temp, checkout)

    def judge(self, action: Action, arguments: Callable[[], object] = dict) -> Verdict:
        """`arguments` gives those of the call, if a rule asks about one."""
        # No mode opens a closed file.
        for path in (*action.reads, *(change.path for change in action.changes)):
            if why := self.why_closed(path):
                return Verdict("deny", why)
        for folder in self._dependencies:
            if any(paths.inside(change.path, folder) for change in action.changes):
                return Verdict(
                    "deny", f"{folder} holds dependencies, which this run may not change"
                )
        if self.mode == "full" and not self.rules.deny:
            return ALLOW
        if self.mode == "read-only" and not (action.read_only or action.confined):
            return Verdict("deny", "this session is read-only")
        objections = [*self._objections(action), *by_argument(self.rules, action.tool, arguments)]
        verdict = strictest(objections)
        return ALLOW if self.mode == "full" and verdict.decision == "ask" else verdict

    def denied_path_filter(self, action: Action | None = None) -> Callable[[str], bool]:
        """Which files' content is held back: what is denied or closed and, from an allowed action
        that searches, whatever it would take a question of its own to read."""

        def hidden(path: str) -> bool:
            is_denied = any(self._files.covering("deny", path, writing=False))
            return is_denied or bool(self._why_sealed(path) or self.closed.why(path))

        if action is None and self._is_sealed_off:
            return hidden
        if action is None:
            clues = [clue for rule in self._files.by_decision("deny", False) for clue in rule.clues]
            clues += [*self.closed.clues, *([str(self.temp)] if self.temp else [])]
            return paths.screened(hidden, clues, self.cwd)
        if not action.reads or self.mode == "full":
            return hidden
        approved = {each.reason for path in action.reads for each in self._files.asks(path, False)}
        in_home = any(self._files.guard(path, writing=False) for path in action.reads)
        home = self._files.real_home

        def unasked(path: str) -> bool:
            if any(each.reason not in approved for each in self._files.asks(path, False)):
                return True
            near_home = paths.inside(path, home) and not in_home
            return near_home and any(self._files.guarded(path, writing=False))

        return lambda path: hidden(path) or unasked(path)

    def asks_to_read(self, path: str) -> bool:
        return self.judge(Action("read", path, read_only=True, reads=(path,))).decision == "ask"

    def why_closed(self, path: str) -> str:
        """Says why a path is closed, if it is, and what the user can do about it."""
        why = self.closed.why(path)
        return self._why_sealed(path) or (why and f"{why}. {self.closed.remedy(path)}")

    def _why_sealed(self, path: str) -> str:
        is_closed = self._is_sealed_off and self._is_sealed_off(path)
        return f"{path} is {SEALED_OFF}" if is_closed else ""

    @cached_property
    def closed(self) -> "CredentialGuard":
        from treadle.policy.credential_guard import CredentialGuard

        return CredentialGuard(self._env, self.cwd, self.rules.allow)

    def _objections(self, action: Action) -> Iterator[Verdict]:
        if action.command is not None:
            # The parser is loaded only when there is a command to judge.
            from treadle.policy.command_rules import CommandRules

            rules = CommandRules(self.mode, self._files, self.closed, self._is_cache)
            yield from rules.objections(action, action.command)
            return
        yield from self._call(action)
        for path in action.reads:
            yield from self._files.objections(path, writing=False)
        for path in (change.path for change in action.changes):
            yield from self._files.objections(path, writing=True)
            if not self._files.is_allowed(path, action.tool):
                is_temporary = self.temp and temp_folders.holds(self.temp, path)
                outside = not (paths.inside(path, self.cwd) or is_temporary)
                if outside or self.mode == "ask":
                    reason = f"{path} is outside the workspace" if outside else ""
                    spelt = temp_folders.spelt(self.temp, path) if self.temp else path
                    yield ask(reason, "write", paths.pattern_for(spelt, self.cwd))
        if self.rules.deny and action.tool in (*READERS, *WRITERS):
            # A link with a denied name is denied, wherever it leads.
            typed = os.path.normpath(self.cwd / os.path.expanduser(action.summary))
            yield from self._files.denials(typed, writing=bool(action.changes))

    def _call(self, action: Action) -> Iterator[Verdict]:
        tool, summary = action.tool, action.summary
        if tool == FETCH:
            summary = re.sub(r"^https?://[^/?#]+(?=[?#]|$)", r"\g<0>/", summary)

        creates = tool == "write" or any(change.before is None for change in action.changes)
        names = [tool, _MARK.sub("", tool), *([CREATE] if creates else [])]
        host = urlsplit(summary).hostname or "" if tool == FETCH else ""

        def fits(pattern: str | None) -> bool:
            if host and pattern and pattern.startswith(DOMAIN):
                return matches_host(pattern, host)
            return matches(pattern, summary) or matches(pattern, action.summary)

        def matching(decision: str) -> list[Rule]:
            if not getattr(self.rules, decision):
                return []
            for_tool = named(self.rules, decision, *([tool] if decision == "allow" else names))
            rules = [rule for rule in for_tool if rule.tool not in (*READERS, *WRITERS)]
            return [rule for rule in rules if fits(rule.pattern)]

        yield from map(denied_by, matching("deny"))
        yield from map(asked_by, matching("ask"))
        allowed = matching("allow")
        site = _SITE.match(summary) if tool == FETCH else None
        narrow = f"{exactly(site[0])}*" if site else None
        if action.caution:
            # The rule has to name the site, or else the tool, with no wildcard.
            start = exactly(site[0]) if site else ""
            patterns = [rule.pattern or "" for rule in allowed if rule.tool == tool.lower()]
            if not any(each.startswith(start) or each == DOMAIN + host for each in patterns):
                yield ask(action.caution, tool, narrow)
        elif site and self.mode in ("ask", "read-only") and not allowed:
            yield ask(f"it sends this URL to {site[1]}", tool, narrow)
        elif self.mode == "ask" and not (allowed or action.read_only or action.changes):
            yield ask("", tool, None)
