"""Path patterns, and the paths that are guarded without any rule. Every path is resolved."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from treadle.core.grant import Rule, Rules, Verdict
from treadle.core.regex import lazy_compile
from treadle.jobs.sandbox import temp_folders
from treadle.policy.rules import as_they_look, ask, asked_by, denied_by, named
from treadle.settings.project import CLAUDE_CONTROLS, PROJECT_FOLDER, claude_home, project_root
from treadle.util.files import real_path
from treadle.workspace.folder_scan import listing_of, names_in
from treadle.workspace.globs import Glob

# A rule for any of these names covers every call that reads, or changes, a file.
READERS = ("read",)
WRITERS = ("write", "edit", "apply_patch")
# What the model is sent to read in Treadle's home.
OPEN_IN_HOME = ("jobs", "skills")

MAX_ENTRIES_SEARCHED = 1_000_000
NOT_SEARCHED = {".git", "node_modules", ".venv", "__pycache__"}
ENVIRONMENT = lazy_compile(r"/proc/.+/environ")
_FIRST_WILD_NAME = lazy_compile(r"[^/]*[*?\[{]")


def inside(path: str, folder: str | Path) -> bool:
    return f"{path}/".startswith(f"{str(folder).removesuffix('/')}/")


class PathRule:
    """A rule's path pattern, which covers what it matches and everything below that.

    One that restricts is read widely: in any letter case, through the links that it names and, if
    it has no slash, outside the project too. One that allows is read narrowly.
    """

    def __init__(self, rule: Rule, cwd: Path, *, restricts: bool) -> None:
        self.rule = rule
        self._fold = str.casefold if restricts else str
        self._root = str(project_root(cwd))
        pattern = os.path.expanduser(rule.pattern or "/")
        floats = "/" not in pattern.rstrip("/") and pattern.rstrip("/") not in (".", "..")
        wild = _FIRST_WILD_NAME.search(pattern)
        cut = wild.start() if wild else len(pattern)
        fixed, rest = pattern[:cut], pattern[cut:]
        resolve = os.path.realpath if restricts or os.path.isabs(fixed) else os.path.normpath
        # Where the part before the first wildcard leads.
        self.bases = {resolve(os.path.join(start, fixed)) for start in (cwd, self._root)}
        self._globs = [self._glob(rest, *self.bases)]
        self._elsewhere = self._glob(f"**/{pattern}", "/") if floats and restricts else None
        if floats:
            self._globs.append(self._glob(f"**/{pattern}", self._root))
        # The folders that have to be searched for what it covers.
        self.searched = {self._root} if floats else self.bases if rest else set()
        last = os.path.basename(os.path.normpath(pattern))
        whole = last.count("{") == last.count("}") and last != ".."
        self._in_last_name = self._fold(_literal_in(last if whole else ""))
        # Whatever it covers has one of these in its path, which rules most paths out at once.
        clues = [_literal_in(rest)] if rest else self.bases
        clues = [*clues, _literal_in(pattern)] if floats else clues
        self.clues = [self._fold(each) for each in clues]
        self._has_clue = re.compile("|".join(map(re.escape, self.clues))).search

    def begins_at(self, folder: str, names: str) -> list[str]:
        """The paths that it covers in a folder that is not covered. Slashes part the names."""
        if self._in_last_name not in self._fold(names):
            return []
        likely = (name for name in names_in(names) if self._in_last_name in self._fold(name))
        return [path for name in likely if self.covers(path := os.path.join(folder, name))]

    def covers(self, path: str) -> bool:
        spelt = self._fold(f"{path}/")
        if not self._has_clue(spelt):
            return False
        if any(glob.matches(spelt) for glob in self._globs):
            return True
        elsewhere = None if inside(path, self._root) else self._elsewhere
        return elsewhere is not None and elsewhere.matches(spelt)

    def _glob(self, pattern: str, *folders: str) -> Glob:
        return Glob(self._fold(f"./{pattern}/**"), *map(self._fold, folders))


class FileRules:
    """What the rules and the guarded paths say about reading or changing one file."""

    def __init__(
        self, rules: Rules, cwd: Path, home: Path, temp: Path | None, checkout: Path | None = None
    ) -> None:
        """`checkout` is the user's own directory, if `cwd` is a worktree's copy of it."""
        self.rules, self.cwd, self.home, self.temp = rules, cwd, home, temp
        self._checkout = checkout
        self._path_rules: dict[tuple[str, bool], list[PathRule]] = {}

    @cached_property
    def real_home(self) -> str:
        return real_path(str(self.home))

    def covering(self, decision: str, path: str, *, writing: bool) -> Iterator[PathRule]:
        """Yields the rules that cover a path. They name the temporary folder as commands do."""
        for rule in self.by_decision(decision, writing):
            if rule.covers(temp_folders.spelt(self.temp, path) if self.temp else path):
                yield rule

    def by_decision(self, decision: str, writing: bool) -> list[PathRule]:
        if not (texts := getattr(self.rules, decision)):
            return []
        if (decision, writing) not in self._path_rules:
            tools = WRITERS if writing else READERS
            parsed = path_rules(texts, tools, self.cwd, restricts=decision != "allow")
            if self._checkout and decision != "allow":
                # What is closed in the copy is closed in the original.
                parsed += path_rules(texts, tools, self._checkout)
            self._path_rules[decision, writing] = parsed
        return self._path_rules[decision, writing]

    def is_allowed(self, path: str, tool: str = "write") -> bool:
        by_name = any(rule.pattern is None for rule in named(self.rules, "allow", tool))
        return by_name or any(self.covering("allow", path, writing=True))

    def objections(self, path: str, *, writing: bool) -> Iterator[Verdict]:
        yield from self.denials(path, writing=writing)
        yield from self.asks(path, writing)
        yield from self.guarded(path, writing=writing)

    def denials(self, path: str, *, writing: bool) -> Iterator[Verdict]:
        # Changing a file shows what was in it, so what cannot be read cannot be changed.
        for kind in {False, writing}:
            yield from (denied_by(each.rule) for each in self.covering("deny", path, writing=kind))

    def asks(self, path: str, writing: bool) -> list[Verdict]:
        return [asked_by(each.rule) for each in self.covering("ask", path, writing=writing)]

    def guard(self, path: str, *, writing: bool) -> str:
        """Says why touching this path needs a question, if it does."""
        if self.temp and inside(path, self.temp):
            return ""
        home, cwd, folded = self.real_home, str(self.cwd), path.casefold()
        if inside(folded, home.casefold()):
            works_there = cwd != home and inside(cwd, home) and inside(path, cwd)
            is_open = not writing and any(inside(path, f"{home}/{name}") for name in OPEN_IN_HOME)
            if not (works_there or is_open):
                return f"{path} is in Treadle's home"
        if ENVIRONMENT.fullmatch(path):
            return f"{path} is a process's environment, which can hold keys"
        if not writing:
            return ""

        def under(folder: Path) -> bool:
            return inside(folded, os.path.realpath(folder).casefold())

        root = project_root(self.cwd)
        names = folded.removeprefix(str(root).casefold()).split("/")
        if ".git" in names or any(under(root / ".git" / name) for name in ("", "hooks", "config")):
            return f"{path} is git's own, and can make it run programs"
        # A worktree's hooks reach the user's checkout only by a merge.
        if not inside(cwd, home) and any(map(under, _hook_paths(root))):
            return f"{path} is among git's hooks, which your next commit runs outside the sandbox"
        if PROJECT_FOLDER in names or under(root / PROJECT_FOLDER):
            return f"{path} is among the project's settings for Treadle"
        theirs = [*(root / name for name in CLAUDE_CONTROLS), claude_home() / "settings.json"]
        spelt = "/".join([*names, ""])
        if any(f"/{name}/" in spelt for name in CLAUDE_CONTROLS) or any(map(under, theirs)):
            return f"{path} is among Claude Code's rules and hooks, which bind this run too"
        return ""

    def guarded(self, path: str, *, writing: bool) -> Iterator[Verdict]:
        """Asks about a guarded path, unless an allow rule points into the guarded folder."""
        if reason := self.guard(path, writing=writing):
            rules = (rule for rule in self.by_decision("allow", writing) if rule.covers(path))
            if not any(self.guard(base, writing=writing) for r in rules for base in r.bases):
                yield ask(reason, "write" if writing else "read", pattern_for(path, self.cwd))


def _hook_paths(root: Path) -> list[Path]:
    from treadle.policy.git_hooks import hook_paths

    return hook_paths(root)


def _literal_in(pattern: str) -> str:
    """A piece of text that is in everything that the pattern matches."""
    pieces = re.split(r"[*?/]", re.split(r"[\[{]", pattern)[0])
    return max((piece for piece in pieces if piece != "."), key=len, default="")


def screened(test: Callable[[str], bool], clues: Iterable[str], cwd: Path) -> Callable[[str], bool]:
    """The same test, but quick for most paths in `cwd`, of which a snapshot asks about every one.

    It must be false of a path that has none of the clues. Each is a path's start or part of a name.
    """
    start = os.path.join(cwd, "")
    if (near := _clues_below(start, tuple(clues))) is None:
        return test
    search, cut = near.search, len(start)
    return lambda p: bool(not p.startswith(start) or search(p[cut:].casefold())) and test(p)


@lru_cache(64)
def _clues_below(start: str, clues: tuple[str, ...]) -> re.Pattern[str] | None:
    """Finds a clue in the rest of a path that begins with `start`. None if that has one itself.

    It is cached since each call of a tool asks for it, with over a hundred clues.
    """
    folded, plain = start.casefold(), [clue.casefold().rstrip("/") for clue in clues]
    if any(clue in folded for clue in plain):
        return None
    near = [each.removeprefix(folded) for each in plain if each[0] != "/" or inside(each, folded)]
    return re.compile("|".join(map(re.escape, near)) or "$^")


def path_rules(
    texts: Iterable[str], tools: Iterable[str], cwd: Path, *, restricts: bool = True
) -> list[PathRule]:
    rules = map(Rule.parse, as_they_look(texts) if restricts else texts)
    return [PathRule(rule, cwd, restricts=restricts) for rule in rules if rule.tool in tools]


def pattern_for(path: str, cwd: Path) -> str:
    """A pattern that covers just this path."""
    root = project_root(cwd)
    spelt = f"./{os.path.relpath(path, root)}" if inside(path, root) else path
    return re.sub(r"[*?\[]", r"[\g<0>]", spelt).replace("{", "?")


def denied(rules: Rules, cwd: Path) -> tuple[list[str], list[str]]:
    """The existing paths that must not be read, and those that must not be written.

    A folder stands for all that is in it. The search for wildcards and bare names is bounded, and
    goes level by level, so what it misses lies deep in a very large tree. A folder is listed again
    only when it has changed.
    """
    texts = [text for text in rules.deny if Rule.parse(text).pattern]
    return _existing(path_rules(texts, READERS, cwd)), _existing(path_rules(texts, WRITERS, cwd))


def _existing(rules: list[PathRule]) -> list[str]:
    found = {base for rule in rules if not rule.searched for base in rule.bases}
    for top in {top for rule in rules for top in rule.searched}:
        found.update(_search(top, rules))
    resolved = {os.path.realpath(path) for path in found if os.path.exists(path)}
    return sorted(path for path in resolved if resolved.isdisjoint(map(str, Path(path).parents)))


def _search(top: str, rules: list[PathRule]) -> Iterator[str]:
    folders, seen = deque([top]), 0
    while folders and seen < MAX_ENTRIES_SEARCHED:
        folder = folders.popleft()
        try:
            listing = listing_of(folder)
        except OSError:
            continue
        names = "/".join(filter(None, (listing.folders, listing.files)))
        seen += names.count("/") + 1
        covered = {path for rule in rules for path in rule.begins_at(folder, names)}
        yield from covered
        inner = (name for name in names_in(listing.folders) if name not in NOT_SEARCHED)
        folders += (path for name in inner if (path := os.path.join(folder, name)) not in covered)
