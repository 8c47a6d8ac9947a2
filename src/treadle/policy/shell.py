"""Reads a shell line into its commands and the files that it redirects.

The grammar is not bash itself. Wherever the two are known to differ, the line is called unclear.
"""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Tree

from treadle.policy.commands import ShellCommand, Unclear, Word, after_options, script_of, wrapped

BASH = Language(tree_sitter_bash.language())
MAX_DEPTH = 100
MAX_NODES = 5000
SUBSHELLS = {"subshell", "command_substitution", "process_substitution"}
BUILTINS = {"declaration_command", "unset_command", "variable_assignment", "variable_assignments"}
QUOTED = {"raw_string", "ansi_c_string", "comment", "heredoc_start", "heredoc_end"}
# After `time` or `!`, the grammar takes these for the names of programs.
KEYWORDS = {"!", "{", "}", "if", "then", "fi", "do", "done", "case", "esac", "function"}
NOT_FILES = re.compile(r"/dev/(null|zero|u?random|tty|std(in|out|err)|fd/\d+)")
ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")
VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
# These are looked for in text whose escapes have been removed.
SUBSTITUTION = re.compile(r"`|\$\((?!\()")
BRACES = re.compile(r"\{[^{}]*(,|\.\.)")
ESCAPE = re.compile(r"\\(.)", re.DOTALL)
ESCAPE_IN_STRING = re.compile(r'\\(?:\n|([$`"\\]))')
# The grammar skips these as it does spaces. To bash they are letters.
FALSE_SPACE = re.compile("[\r\f\v]|^\ufeff")
# In what may be a brace range, the grammar's scanner indexes a 256-entry table with the next
# character. One that is not ASCII reads past that table, and can crash the process.
UNSAFE_IN_RANGE = re.compile(rb"(\{[\d.]*)([\x80-\xff]+)")
PIPE = re.compile(rb"\|[|&]?")
# The grammar's memory for a pipeline that has an error grows with the square of its length.
MAX_PIPES_UNCOUNTED = 1000


class Redirection(NamedTuple):
    target: Word
    cwd: str | None
    writes: bool


@dataclass
class ShellLine:
    # Those that wrappers start are in their `inner`.
    commands: list[ShellCommand] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    # Why these may not be all.
    unclear: str = ""
    # Whether that is only because something is computed as the line runs. If not, it was misread.
    only_computed: bool = True
    # Whether it runs shell code that is computed, which may hold redirections too.
    computes_code: bool = False
    # The known texts that the line gives to each variable.
    values: dict[str, list[str]] = field(default_factory=dict)
    # The size of what has been parsed, with the scripts inside it.
    nodes: int = 0

    @property
    def every_command(self) -> list[ShellCommand]:
        return [each for command in self.commands for each in command.tree()]


@lru_cache(1)
def parse(text: str, cwd: str) -> ShellLine:
    """The rules and the search for instructions share the result, so nobody may change it."""
    line = ShellLine()
    _Reader(line, line.commands, cwd).read(text, [], 0)
    return line


def path_of(word: Word, cwd: str | None) -> str | None:
    """The absolute path that a word names, with links not yet followed, where that can be told."""
    text = re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", word.text)
    text = re.sub(r"^\$(PWD|\{PWD\}|\(pwd\))(?=/|$)", ".", text)
    if not word.known and (text == word.text or re.search("[$`{]", text)):
        return None
    text = os.path.expanduser(text)
    return text if os.path.isabs(text) else cwd and os.path.join(cwd, text)


def _tree_of(source: bytes) -> Tree:
    """Parses a line. The grammar reads a safe text of equal length, and the nodes the real one."""
    shared = bytearray(UNSAFE_IN_RANGE.sub(lambda found: found[1] + b"x" * len(found[2]), source))
    tree = Parser(BASH).parse(shared)
    shared[:] = source
    return tree


def _has_too_many_pipes(source: bytes) -> bool:
    """Counts the nodes with `;` for each pipe. That is cheap, and one in quoted text adds none."""
    if source.count(b"|") <= MAX_PIPES_UNCOUNTED:
        return False
    return _tree_of(PIPE.sub(b";", source)).root_node.descendant_count > MAX_NODES


class _Reader:
    def __init__(self, line: ShellLine, commands: list[ShellCommand], cwd: str | None) -> None:
        self._line, self._commands, self._cwd = line, commands, cwd

    def read(self, text: str, piped: list[ShellCommand], depth: int) -> None:
        self._source = text.encode()
        if _has_too_many_pipes(self._source):
            self._doubt("it is too long")
            return
        # The tree owns the nodes, and lives until they have been visited.
        tree = _tree_of(self._source)
        self._line.nodes += tree.root_node.descendant_count
        if self._line.nodes > MAX_NODES:
            self._doubt("it is too long")
            return
        if FALSE_SPACE.search(text):
            self._doubt("it has a carriage return or another invisible character")
        if tree.root_node.has_error:
            self._doubt("it is not valid shell")
        self._visit(tree.root_node, piped, [], depth)

    def _doubt(self, reason: str) -> None:
        self._line.unclear = self._line.unclear or reason
        self._line.only_computed = False

    def _computed(self, reason: str, *, code: bool) -> None:
        self._line.unclear = self._line.unclear or reason
        self._line.computes_code |= code

    def _visit(
        self, node: Node, piped: list[ShellCommand], trailing: list[Node], depth: int
    ) -> None:
        """Reads a node. `trailing` are redirections of its last command, which hang above it."""
        kind, children, cwd = node.type, node.named_children, self._cwd
        if depth > MAX_DEPTH:
            return self._doubt("it is nested too deeply")
        self._check(node)
        if kind == "command" or kind in BUILTINS:
            return self._simple(node, piped, trailing, depth)
        if kind == "redirected_statement" and (body := node.child_by_field_name("body")):
            return self._visit(body, piped, [*children[1:], *trailing], depth + 1)
        if kind == "file_redirect":
            self._redirect(node)
        elif kind == "for_statement":
            name = _text(children[0])
            self._assign(name, [_word(each) for each in node.children_by_field_name("value")])
            if name.isupper():
                assignment = Word(f"{name}=", known=False)
                self._commands.append(ShellCommand([assignment], cwd, assignments=1))

        began, hands_on = len(self._commands), kind in ("list", "pipeline", "negated_command")
        for child in children:
            if child.type == "heredoc_body" and _is_literal(node):
                continue
            # What came earlier still reaches a command, through the sources of its source.
            feeds = kind == "pipeline" or (kind, child.type) == ("heredoc_redirect", "pipeline")
            fed, began = self._commands[began:] if feeds else [], len(self._commands)
            own = trailing if hands_on and child == children[-1] else []
            self._visit(child, fed or piped, own, depth + 1)
        for redirect in [] if hands_on else trailing:
            self._visit(redirect, piped, [], depth + 1)
        if kind in SUBSHELLS:
            self._cwd = cwd
        return None

    def _check(self, node: Node) -> None:
        """Looks for commands that the grammar has taken for plain text."""
        if node.type == "command_substitution":
            if _text(node).startswith("`") and "\\" in _text(node):
                self._doubt("it has escapes inside backquotes")
        elif node.type == "comment":
            before = self._source[: node.start_byte].decode(errors="replace")
            before = ESCAPE.sub(lambda found: "" if found[1] == "\n" else "x", before)
            if before[-1:] not in " \t\n;&|(":
                self._doubt("it is not clear whether # begins a comment")
        elif node.type == "heredoc_end":
            if not self._is_whole_line(node) or UNSAFE_IN_RANGE.search(node.text or b""):
                self._doubt("it is not clear where a here-document ends")
        elif node.type not in QUOTED and (node.child_count == 0 or node.type == "heredoc_body"):
            plain = ESCAPE.sub("", "".join(self._gaps(node)))
            if SUBSTITUTION.search(plain):
                self._doubt("it has a substitution that cannot be read")
            elif node.type == "word" and "\n" in plain:
                self._doubt("it is not clear where a command ends")

    def _is_whole_line(self, end: Node) -> bool:
        """Whether a here-document's end is alone on its line. The grammar checks only the start."""
        before = self._source[: end.start_byte].rpartition(b"\n")[2]
        if end.parent and any(child.type == "<<-" for child in end.parent.children):
            before = before.lstrip(b"\t")
        return not before and self._source[end.end_byte : end.end_byte + 1] in b"\n"

    def _gaps(self, node: Node) -> list[str]:
        """The node's text around its children."""
        inner = [at for child in node.children for at in child.byte_range]
        edges = [node.start_byte, *inner, node.end_byte]
        spans = zip(edges[::2], edges[1::2], strict=True)
        return [self._source[start:end].decode(errors="replace") for start, end in spans]

    def _simple(
        self, node: Node, piped: list[ShellCommand], trailing: list[Node], depth: int
    ) -> None:
        parts = [node] if node.type == "variable_assignment" else [*node.children]
        redirects = [part for part in parts if part.type.endswith("_redirect")] + trailing
        parts = [part for part in parts if part not in redirects]
        for redirect in redirects:
            parts += _stray_arguments(redirect)
        parts.sort(key=lambda part: part.start_byte)
        for before, after in pairwise(parts):
            gap = self._source[before.end_byte : after.start_byte].replace(b"\\\n", b"")
            if not gap or b"\n" in gap:
                self._doubt("it is not clear where a word ends")

        began, later = len(self._commands), [r for r in redirects if r.type == "heredoc_redirect"]
        for part in node.named_children + trailing:
            for each in part.named_children if part.type == "variable_assignment" else [part]:
                if each not in later:
                    self._visit(each, piped, [], depth + 1)
        command = self._command([_word(part) for part in parts], piped + self._commands[began:])
        command.stdin = next(filter(None, map(_stdin, redirects)), None)
        self._commands.append(command)
        self._follow(command, depth)
        for word in command.words if node.type in BUILTINS else ():
            name, _, value = word.text.partition("=")
            self._assign(name, [Word(value, word.known)])
        # The rest of the line hangs from a here-document.
        for redirect in later:
            self._visit(redirect, [command], [], depth + 1)

    def _command(self, words: list[Word], sources: list[ShellCommand]) -> ShellCommand:
        named = (n for n, word in enumerate(words) if not ASSIGNMENT.match(word.text))
        return ShellCommand(words, self._cwd, next(named, len(words)), sources)

    def _follow(self, command: ShellCommand, depth: int) -> None:
        """Finds what the command runs in its turn, and where it leaves the shell."""
        if depth > MAX_DEPTH:
            return self._doubt("it is nested too deeply")
        for name in command.words[command.assignments :][:1]:
            if _is_computed(name):
                self._computed(f"the program {name.text} is not known until it runs", code=False)
                self._guess(command, name, depth)
            elif name.text in KEYWORDS:
                self._doubt(f"it is not clear what {name.text} belongs to")
        if command.program in ("cd", "pushd", "popd"):
            (target, *_) = after_options(command.arguments, "") or [Word("~")]
            back = command.program == "popd" or Word("-") in command.arguments
            self._cwd = None if back else path_of(target, self._cwd)
        try:
            for words in wrapped(command):
                command.inner.append(inner := self._command(words, command.sources))
                inner.stdin = command.stdin
                self._follow(inner, depth + 1)
            if script := script_of(command):
                if not script.known:
                    reason = f"{command.program} runs text that is not known until then"
                    self._computed(reason, code=True)
                reader = _Reader(self._line, command.inner, self._cwd)
                reader.read(script.text, command.sources, depth + 1)
        except Unclear as unclear:
            self._computed(str(unclear), code=True)
        return None

    def _assign(self, name: str, words: list[Word]) -> None:
        values = self._line.values.setdefault(name, [])
        values += [word.text for word in words if word.known and word.text not in values]

    def _guess(self, command: ShellCommand, name: Word, depth: int) -> None:
        """Adds what `$TOOL` stands for where the line says, so that the guards see through it."""
        found = VARIABLE.fullmatch(name.text)
        for value in self._line.values.get(found[1] or found[2], ()) if found else ():
            self._line.nodes += len(command.words)
            if self._line.nodes > MAX_NODES:
                return self._doubt("it is too long")
            if words := [*map(Word, value.split()), *command.arguments]:
                command.inner.append(inner := ShellCommand(words, self._cwd, 0, command.sources))
                inner.stdin = command.stdin
                self._follow(inner, depth + 1)
        return None

    def _redirect(self, node: Node) -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        target = node.child_by_field_name("destination")
        if target is None or target.type == "process_substitution" or operator.endswith("-"):
            return
        word = _word(target)
        duplicates = operator.endswith("&") and word.text.rstrip("-").isdigit()
        if not duplicates and not NOT_FILES.fullmatch(word.text):
            self._line.redirections.append(Redirection(word, self._cwd, ">" in operator))


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _is_computed(name: Word) -> bool:
    """Whether a program's name is computed: `$PYTHON` and `gi?` are, and `"$X/python"` is not."""
    last = os.path.basename(name.text)
    if name.known:
        return last != "[" and bool(re.search(r"[*?\[]", last))
    return last == name.text or not re.fullmatch(r"[\w.+-]+", last)


def _word(node: Node) -> Word:
    text = _text(node)
    match node.type:
        case "command_name" | "concatenation" | "variable_assignment" if node.children:
            parts = [_word(child) for child in node.children]
            bare = "".join(_text(child) for child in node.children if child.type == "word")
            known = all(part.known for part in parts) and not BRACES.search(ESCAPE.sub("", bare))
            return Word("".join(part.text for part in parts), known)
        case "raw_string":
            return Word(text[1:-1])
        case "ansi_c_string":
            return Word(text[2:-1], "\\" not in text)
        case "string":
            known = all(child.type == "string_content" for child in node.named_children)
            return Word(ESCAPE_IN_STRING.sub(r"\1", text[1:-1]), known)
        case "word" | "number" | "variable_name":
            return Word(ESCAPE.sub(lambda found: found[1].strip("\n"), text), not node.children)
    return Word(text, known=not node.is_named and text != "$")


def _stray_arguments(redirect: Node) -> list[Node]:
    """Finds the arguments that the grammar gives to a redirection, as `push` in `git >log push`."""
    closes = any(child.type in (">&-", "<&-") for child in redirect.children)
    strays = redirect.children_by_field_name("destination")[0 if closes else 1 :]
    for nested in redirect.children_by_field_name("redirect"):
        strays += _stray_arguments(nested)
    return strays + redirect.children_by_field_name("argument")


def _is_literal(heredoc: Node) -> bool:
    starts = (_text(child) for child in heredoc.children if child.type == "heredoc_start")
    return any(mark in start for start in starts for mark in "'\"\\")


def _stdin(redirect: Node) -> Word | None:
    if redirect.type == "herestring_redirect" and redirect.named_children:
        return _word(redirect.named_children[-1])
    for body in redirect.children:
        if body.type == "heredoc_body":
            return Word(_text(body), _is_literal(redirect) or not re.search(r"[$`\\]", _text(body)))
    return None
