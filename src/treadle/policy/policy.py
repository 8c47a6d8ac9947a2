"""Judges one action by the mode and the rules.

An action is taken apart into what it does: the call, each file, each command. Each part may raise
an objection, and the strictest stands. So an allow rule for one part never excuses another.
"""

import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.grant import Action, Mode, Rule, Rules, Verdict
from treadle.jobs.sandbox import temp_folders
from treadle.policy import paths
from treadle.policy.paths import READERS, WRITERS, PathRule
from treadle.policy.rules import exactly, fixed_part, matches

if TYPE_CHECKING:
    from treadle.policy.commands import Command
    from treadle.policy.credential_guard import Closed
    from treadle.policy.shell import Line

ALLOW = Verdict("allow")
STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
# Rules of this name, and no others, allow a command that its tool cautions against.
UNSANDBOXED = "unsandboxed"
# It changes nothing here, but a URL can carry data away.
FETCH = "fetch"
MAX_GLOB_MATCHES = 1000
_SITE = re.compile(r"https?://([^/?#]+)/")


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    """Rules are offered only if they would settle every question."""
    verdicts = [ALLOW, *verdicts]
    worst = max(verdicts, key=lambda each: (STRICTNESS[each.decision], bool(each.reason)))
    offers = [each.always for each in verdicts if each.decision != "allow"]
    always = (rule for offer in offers for rule in offer) if all(offers) else ()
    return replace(worst, always=tuple(dict.fromkeys(always)))


def ask(reason: str, tool: str, pattern: str | None) -> Verdict:
    """A question that the rule `tool(pattern)` would settle, if it can be written down."""
    text = str(Rule(tool.lower(), pattern))
    try:
        usable = text.isprintable() and Rule.parse(text) == (tool.lower(), pattern)
    except ValueError:
        usable = False
    return Verdict("ask", reason, (text,) if usable else ())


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
    ) -> None:
        """`temp` is the temporary folder of confined commands, which the file tools share.

        `is_cache` says whether a path is in a cache of which they can change only their own layer.
        `env` says where the user's credential files are.
        """
        self._is_cache, self._env = is_cache, env
        self.mode, self.rules, self.cwd, self.home, self.temp = mode, rules, cwd, home, temp
        self._path_rules: dict[tuple[str, bool], list[PathRule]] = {}

    def judge(self, action: Action) -> Verdict:
        if refusal := self._refusal(action):
            return Verdict("deny", refusal)
        if self.mode == "full" and not self.rules.deny:
            return ALLOW
        if self.mode == "read-only" and not (action.read_only or action.confined):
            return Verdict("deny", "this session is read-only")
        verdict = strictest(self._objections(action))
        return ALLOW if self.mode == "full" and verdict.decision == "ask" else verdict

    def hider(self, action: Action | None = None) -> Callable[[str], bool]:
        """Which files' content is held back: what is denied or closed and, from an allowed action
        that searches, whatever it would take a question of its own to read."""

        def hidden(path: str) -> bool:
            is_denied = self._covering("deny", path, writing=False) is not None
            return is_denied or bool(self.closed.why(path))

        if action is None:
            clues = [clue for rule in self._paths("deny", False) for clue in rule.clues]
            clues += [*self.closed.clues, *([str(self.temp)] if self.temp else [])]
            return paths.screened(hidden, clues, self.cwd)
        if not action.reads or self.mode == "full":
            return hidden
        approved = {each.reason for path in action.reads for each in self._ask_rules(path, False)}
        in_home = any(self._guard(path, writing=False) for path in action.reads)

        def unasked(path: str) -> bool:
            if any(each.reason not in approved for each in self._ask_rules(path, False)):
                return True
            near_home = paths.inside(path, self._real_home) and not in_home
            return near_home and any(self._guarded(path, writing=False))

        return lambda path: hidden(path) or unasked(path)

    def asks_to_read(self, path: str) -> bool:
        return self.judge(Action("read", path, read_only=True, reads=(path,))).decision == "ask"

    def why_closed(self, path: str) -> str:
        """With what the user can do about it. It is empty unless the path is closed."""
        from treadle.policy.credential_guard import remedy

        why = self.closed.why(path)
        return why and f"{why}. {remedy(path, self.cwd)}"

    @cached_property
    def closed(self) -> "Closed":
        from treadle.policy.credential_guard import Closed

        return Closed(self._env, self.cwd, self.rules.allow)

    def _refusal(self, action: Action) -> str:
        """No mode opens a credential file to the file tools."""
        touched = (*action.reads, *(change.path for change in action.changes))
        return next(filter(None, map(self.why_closed, touched)), "")

    @cached_property
    def _real_home(self) -> Path:
        return self.home.resolve()

    def _objections(self, action: Action) -> Iterator[Verdict]:
        if action.command is not None:
            yield from self._line(action, action.command)
            return
        yield from self._call(action)
        for path in action.reads:
            yield from self._file(path, writing=False)
        for change in action.changes:
            yield from self._file(change.path, writing=True)
            if not self._is_allowed(change.path, action.tool):
                outside = not (
                    paths.inside(change.path, self.cwd) or self._is_temporary(change.path)
                )
                if outside or self.mode == "ask":
                    reason = f"{change.path} is outside the workspace" if outside else ""
                    named = temp_folders.spelt(self.temp, change.path) if self.temp else change.path
                    yield ask(reason, "write", paths.pattern_for(named, self.cwd))
        if action.tool in (*READERS, *WRITERS):
            # A link with a denied name is denied, wherever it leads.
            typed = os.path.normpath(self.cwd / os.path.expanduser(action.summary))
            yield from self._denials(typed, writing=bool(action.changes))

    def _is_temporary(self, path: str) -> bool:
        return self.temp is not None and temp_folders.holds(self.temp, path)

    def _named(self, decision: str, *tools: str) -> list[Rule]:
        rules = map(Rule.parse, getattr(self.rules, decision))
        return [rule for rule in rules if any(matches(rule.tool, tool.lower()) for tool in tools)]

    def _call(self, action: Action) -> Iterator[Verdict]:
        tool, summary = action.tool, action.summary
        if tool == FETCH:
            summary = re.sub(r"^https?://[^/?#]+(?=[?#]|$)", r"\g<0>/", summary)

        def matching(decision: str) -> list[Rule]:
            named = self._named(decision, tool)
            by_path = (*READERS, *WRITERS)
            return [
                r
                for r in named
                if r.tool not in by_path
                and any(matches(r.pattern, text) for text in {summary, action.summary})
            ]

        yield from map(_denied_by, matching("deny"))
        yield from map(_asked_by, matching("ask"))
        allowed = matching("allow")
        site = _SITE.match(summary) if tool == FETCH else None
        narrow = f"{exactly(site[0])}*" if site else None
        if action.caution:
            # The rule has to name the site, or else the tool, with no wildcard.
            start = exactly(site[0]) if site else ""
            if not any(
                r.tool == tool.lower() and (r.pattern or "").startswith(start) for r in allowed
            ):
                yield ask(action.caution, tool, narrow)
        elif site and self.mode in ("ask", "read-only") and not allowed:
            yield ask(f"it sends this URL to {site[1]}", tool, narrow)
        elif self.mode == "ask" and not (allowed or action.read_only or action.changes):
            yield ask("", tool, None)

    def _covering(self, decision: str, path: str, *, writing: bool) -> PathRule | None:
        return next(self._all_covering(decision, path, writing), None)

    def _all_covering(self, decision: str, path: str, writing: bool) -> Iterator[PathRule]:
        """A rule knows the session's temporary folder by the name that commands have for it."""
        for rule in self._paths(decision, writing):
            if rule.covers(temp_folders.spelt(self.temp, path) if self.temp else path):
                yield rule

    def _paths(self, decision: str, writing: bool) -> list[PathRule]:
        if (decision, writing) not in self._path_rules:
            self._path_rules[decision, writing] = paths.path_rules(
                getattr(self.rules, decision),
                WRITERS if writing else READERS,
                self.cwd,
                restricts=decision != "allow",
            )
        return self._path_rules[decision, writing]

    def _is_allowed(self, path: str, tool: str = "write") -> bool:
        by_name = any(rule.pattern is None for rule in self._named("allow", tool))
        return by_name or self._covering("allow", path, writing=True) is not None

    def _file(self, path: str, *, writing: bool) -> Iterator[Verdict]:
        yield from self._denials(path, writing=writing)
        yield from self._ask_rules(path, writing)
        yield from self._guarded(path, writing=writing)

    def _denials(self, path: str, *, writing: bool) -> Iterator[Verdict]:
        # Changing a file shows what was in it, so what cannot be read cannot be changed.
        for kind in {False, writing}:
            if found := self._covering("deny", path, writing=kind):
                yield _denied_by(found.rule)

    def _ask_rules(self, path: str, writing: bool) -> list[Verdict]:
        return [_asked_by(each.rule) for each in self._all_covering("ask", path, writing)]

    def _guard(self, path: str, *, writing: bool) -> str:
        if self.temp and paths.inside(path, self.temp):
            return ""
        return paths.guard(path, self.cwd, self.home, writing=writing)

    def _guarded(self, path: str, *, writing: bool) -> Iterator[Verdict]:
        """Only a rule that points into a guarded place opens it."""
        if reason := self._guard(path, writing=writing):
            rules = (rule for rule in self._paths("allow", writing) if rule.covers(path))
            if not any(self._guard(base, writing=writing) for r in rules for base in r.bases):
                yield ask(reason, "write" if writing else "read", paths.pattern_for(path, self.cwd))

    def _line(self, action: Action, text: str) -> Iterator[Verdict]:
        # The parser is loaded only when there is a command to judge.
        from treadle.policy import shell

        line = shell.parse(text, str(self.cwd))
        names = (action.tool, UNSANDBOXED) if action.caution else (action.tool,)
        denies, asks = self._named("deny", *names), self._named("ask", *names)
        allows = self._named("allow", action.tool)
        escapes = [rule for rule in self._named("allow", UNSANDBOXED) if rule.tool == UNSANDBOXED]
        allows += escapes
        kind = UNSANDBOXED if action.caution else action.tool

        yield from (_denied_by(rule) for rule in denies if matches(rule.pattern, text.strip()))
        yield from (_asked_by(rule) for rule in asks if matches(rule.pattern, text.strip()))
        for command in line.every_command:
            yield from self._restrictions(command, denies, asks)
            yield from self._dangers(command, allows, kind, confined=action.confined)
            yield from self._arguments(command, confined=action.confined)
            if not action.confined:
                yield from self._credentials(command, allows, kind)
        strict = bool(action.caution) or self.mode == "ask"
        # The sandbox holds it as it would hold a script, and there is no rule for it to get round.
        is_free = action.confined and not (strict or denies or asks or self._may_concern(line))
        if line.unclear and not (line.only_computed and is_free):
            yield self._doubt(f"the command cannot be checked: {line.unclear}", bool(denies))

        for command in line.commands if strict else ():
            if not _is_covered(command, escapes if action.caution else allows):
                yield _ask_about(command, action.caution, kind)
        if strict and not line.commands:
            yield Verdict("ask", action.caution)
        for target, cwd, writes in line.redirections:
            if found := shell.path_of(target, cwd):
                yield from self._redirection(os.path.realpath(found), writes, strict, action)
            elif writes and strict:
                yield Verdict("ask", f"it writes to {target.text}")
            elif not action.confined:
                yield from self._environments([target.text])

    def _may_concern(self, line: "Line") -> bool:
        """Whether computed code could redirect past a path rule that the sandbox does not keep."""
        kinds = (("ask", False), ("ask", True), ("deny", True))
        return line.computes_code and any(self._paths(*kind) for kind in kinds)

    def _arguments(self, command: "Command", *, confined: bool) -> Iterator[Verdict]:
        """Any argument may be a file that the command reads."""
        from treadle.policy.shell import path_of

        if command.program in ("echo", "printf"):
            return
        named = [(path_of(word, command.cwd), word.text) for word in command.arguments]
        if not confined:
            yield from self._environments(path or typed for path, typed in named)
        if self._paths("deny", False):
            for path in _existing((path for path, _ in named if path), expand=not confined):
                yield from self._denials(os.path.realpath(path), writing=False)

    def _credentials(self, command: "Command", allows: list[Rule], kind: str) -> Iterator[Verdict]:
        """With no sandbox, only a rule that spells a credential file out lets a command name it."""
        from treadle.policy.shell import path_of

        patterns = [rule.pattern or "" for rule in allows if matches(rule.pattern, command.text)]
        for word in command.arguments:
            named = filter(None, [path_of(word, command.cwd)])
            if not any(exactly(word.text) in pattern for pattern in patterns):
                for path in _existing(named, expand=True):
                    if why := self.closed.why(os.path.realpath(path)):
                        yield _ask_about(command, why, kind)

    def _environments(self, named: Iterable[str]) -> Iterator[Verdict]:
        """These show by their spelling, even where the process is given as `$PPID` or `*`."""
        for path in filter(paths.ENVIRONMENT.fullmatch, map(os.path.normpath, named)):
            yield Verdict("ask", self._guard(path, writing=False))

    def _dangers(
        self, command: "Command", allows: list[Rule], kind: str, *, confined: bool
    ) -> Iterator[Verdict]:
        """Only a rule that spells a danger out allows it, and some dangers have no spelling."""
        from treadle.policy.dangerous_commands import danger_of

        danger = danger_of(command, self.cwd, self._is_cache, confined=confined)
        if danger and danger.sign is None:
            yield Verdict("ask", danger.reason)
        elif danger:
            spelt = [rule for rule in allows if exactly(danger.sign or "") in (rule.pattern or "")]
            if not any(matches(rule.pattern, command.text) for rule in spelt):
                yield _ask_about(command, danger.reason, kind)

    def _restrictions(
        self, command: "Command", denies: list[Rule], asks: list[Rule]
    ) -> Iterator[Verdict]:
        words = command.essence
        essence = [word.text for word in words]
        whole = [command.program, *(word.text for word in command.arguments)]
        spellings = {command.text, " ".join(essence).strip(), " ".join(whole).strip()}
        unknown = next((n for n, word in enumerate(words) if not word.known), None)
        so_far = " ".join([*essence[:unknown], ""])
        for rule in (*denies, *asks):
            if any(matches(rule.pattern, text) for text in spellings):
                yield _denied_by(rule) if rule in denies else _asked_by(rule)
            elif unknown and fixed_part(rule.pattern or "").startswith(so_far):
                yield self._doubt(f"once expanded, it may match the rule {rule}", rule in denies)

    def _doubt(self, reason: str, may_be_denied: bool) -> Verdict:
        """`full` cannot ask, and a deny still has to bind."""
        return Verdict("deny" if self.mode == "full" and may_be_denied else "ask", reason)

    def _redirection(
        self, path: str, writes: bool, strict: bool, action: Action
    ) -> Iterator[Verdict]:
        yield from self._denials(path, writing=writes)
        yield from self._ask_rules(path, writes)
        if not action.confined:
            yield from self._guarded(path, writing=writes)
            if why := self.closed.why(path):
                yield Verdict("ask", why)
        if writes and not self._is_allowed(path):
            usual = (self.cwd, os.path.realpath("/tmp"), os.path.realpath(tempfile.gettempdir()))
            if strict or not (action.confined or any(paths.inside(path, at) for at in usual)):
                yield ask(f"it writes to {path}", "write", paths.pattern_for(path, self.cwd))


def _existing(named: Iterable[str], *, expand: bool) -> Iterator[str]:
    """Under a sandbox `wc *` may run, because it fails on the denied files alone."""
    for path in named:
        if os.path.exists(path):
            yield path
        elif expand:
            yield from islice(glob.iglob(path), MAX_GLOB_MATCHES)


def _is_covered(command: "Command", allows: list[Rule]) -> bool:
    """A rule for a wrapper covers only those commands inside it that the rule names."""
    patterns = [rule.pattern for rule in allows if matches(rule.pattern, command.text)]
    if None in patterns or exactly(command.text) in patterns:
        return True
    named = {word for pattern in patterns for word in (pattern or "").replace("*", " ").split()[1:]}
    return (bool(patterns) or command.only_wraps) and all(
        (inner.text.partition(" ")[0] in named and not inner.inner) or _is_covered(inner, allows)
        for inner in command.inner
    )


def _ask_about(command: "Command", reason: str, tool: str) -> Verdict:
    """A rule cannot name a here-document, so one for `python -` would allow any program."""
    return Verdict("ask", reason) if command.stdin else ask(reason, tool, exactly(command.text))


def _denied_by(rule: Rule) -> Verdict:
    return Verdict("deny", f"the rule {rule} forbids it")


def _asked_by(rule: Rule) -> Verdict:
    return Verdict("ask", f"the rule {rule} asks first")
