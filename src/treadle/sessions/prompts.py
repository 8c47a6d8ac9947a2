"""From what a user typed to the message that the model gets: `/name`, `@path` and images."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import UNSET

from treadle.core.content import Image
from treadle.core.errors import ToolError, UsageError
from treadle.core.events import Message
from treadle.core.grant import Action, Grant
from treadle.core.regex import lazy_compile
from treadle.policy.policy import Policy
from treadle.settings.project import project_root
from treadle.settings.skills import Skill, list_skills
from treadle.settings.templates import Template, list_templates, templates_called
from treadle.tools.bounds import MAX_BYTES
from treadle.tools.file_text import NOTEBOOK, FileText
from treadle.tools.images import MAX_FILE_BYTES, SIGNATURE, BadImage, prepare
from treadle.util import encodings
from treadle.workspace import files, text

MAX_ATTACHED = 20
# A pasted log can have any number of words that begin with @, and each costs a look at the disk.
MAX_LOOKUPS = 1000

ImageSource = str | os.PathLike[str] | bytes

_COMMAND = lazy_compile(r"\s*/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
_CODE = lazy_compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
# An e-mail address has a letter before its @. A decorator has a definition on the next line.
_MENTION = lazy_compile(
    r"""(?<![^\s(\["'])@(?:"([^"\n]{1,1024})"|((?:\\ |\S){1,1024}+))"""
    r"(?![ \t\r]*\n[ \t]*(?:async def|def|class) )"
)
_PUNCTUATION = ".,;:!?)]\"'"


def expand(
    prompt: str,
    home: Path,
    cwd: Path,
    grant: Grant,
    encoding: str | None = None,
    mask: Callable[[str], str] = str,
) -> Message:
    """Fills in a leading `/name`, and attaches the files that `@path` names.

    What names no template, skill or file stays as it was typed. A file is attached only if the
    grant lets `read` have it unasked.
    """
    policy = Policy(grant.mode, grant.rules, cwd, home)
    typed, prompt = prompt, _invoked(prompt, policy)
    parts, images = [prompt], []
    for number, (path, name) in enumerate(_mentioned(prompt, cwd).items()):
        if number == MAX_ATTACHED:
            parts.append(f"[Only the first {MAX_ATTACHED} files are attached.]")
            break
        try:
            verdict = policy.judge(Action("read", name, read_only=True, reads=(path,)))
            if verdict.decision != "allow":
                raise UsageError(verdict.reason)
            data = _contents(path)
            if SIGNATURE.match(data):
                images.append(prepare(data).image)
            else:
                from treadle.policy.dotfiles import masked

                shown = masked(
                    path, _text(FileText(name, None, encoding, mask), data), os.environ, cwd
                )
                parts.append(f'<file path="{name}">\n{shown}\n</file>')
        except (UsageError, BadImage) as error:
            parts.append(f"[{name} is not attached: {error.message}.]")
    return Message("\n\n".join(parts), tuple(images), typed=UNSET if typed == prompt else typed)


def images_from(sources: Sequence[ImageSource], cwd: Path) -> tuple[Image, ...]:
    """Images that a program or a front end supplies, as their bytes or by their paths."""
    if not isinstance(sources, list | tuple) or len(sources) > MAX_ATTACHED:
        raise UsageError(f"give the images as a list of at most {MAX_ATTACHED}")
    images = []
    for number, source in enumerate(sources, 1):
        try:
            if isinstance(source, str | os.PathLike):
                source = _contents(_existing(files.resolve(cwd, os.fspath(source)), cwd))
            elif not isinstance(source, bytes):
                raise UsageError("it is neither a path nor bytes")
            images.append(prepare(source).image)
        except (UsageError, ToolError, BadImage) as error:
            raise UsageError(f"cannot use image {number}: {error.message}") from None
    return tuple(images)


def _existing(path: str, cwd: Path) -> str:
    if os.path.lexists(path):
        return path
    from treadle.workspace import nearest

    if alike := nearest.look_alike(path, lambda _: False):
        return files.resolve(cwd, alike)
    question = nearest.suggestion_nearby(path, str(cwd), lambda _: False)
    raise UsageError(f"{path}: No such file or directory{question and '. '}{question}")


def _check_readable(path: Path, policy: Policy) -> None:
    if policy.denied_path_filter()(os.path.realpath(path)):
        raise UsageError(f"a deny rule forbids reading {path}")


def prompt_named(name: str, home: Path, cwd: Path) -> Template | Skill | None:
    """What `/name` loads. A template in a subfolder also goes by its last name, if that is free."""
    templates, problems = list_templates(home, cwd)
    if name in templates:
        return templates[name]
    # In pi, a skill is `/skill:name`.
    if skill := list_skills(home, cwd).items.get(name.removeprefix("skill:")):
        return skill
    for problem in problems:
        if f"/{name.removeprefix('prompts:').replace(':', '/')}.md" in problem.casefold():
            raise UsageError(problem)
    if len(meant := templates_called(templates, name)) > 1:
        hint = f"Write {' or '.join(f'/{each.name}' for each in meant)}."
        raise UsageError(f"{len(meant)} templates are called {name}", hint)
    return meant[0] if meant else None


def denied_by(prompt: str, home: Path, cwd: Path) -> tuple[str, ...]:
    """The deny rules of the template or the skill that a prompt calls."""
    command = _COMMAND.fullmatch(prompt)
    found = prompt_named(command[1].casefold(), home, cwd) if command else None
    if not (found and found.invocation.disallowed):
        return ()
    from treadle.settings.role_fields import deny_rules

    return deny_rules(found.invocation.disallowed, str(found.path))


def _invoked(prompt: str, policy: Policy) -> str:
    if not (command := _COMMAND.fullmatch(prompt)):
        return prompt
    if not (found := prompt_named(command[1].casefold(), policy.home, policy.cwd)):
        return prompt
    _check_readable(found.path, policy)
    # The path is relative, so that it also holds in a worktree.
    top = os.path.relpath(project_root(policy.cwd), policy.cwd)
    found = found._replace(body=found.body.replace("${CLAUDE_PROJECT_DIR}", top))
    text = found.filled(arguments := (command[2] or "").strip())
    if isinstance(found, Template):
        return text
    loaded = f'<skill name="{found.name}" folder="{found.path.parent}">\n{text}\n</skill>'
    return f"Use the skill {found.name}. {arguments}".strip() + f"\n\n{loaded}"


def _mentioned(prompt: str, cwd: Path) -> dict[str, str]:
    """The name that was typed for each file, by its resolved path."""
    found: dict[str, str] = {}
    for quoted, bare in [*dict.fromkeys(_MENTION.findall(_CODE.sub(" ", prompt)))][:MAX_LOOKUPS]:
        word = quoted or bare.replace("\\ ", " ")
        for name in dict.fromkeys([word, word.rstrip(_PUNCTUATION).removesuffix("'s")]):
            with suppress(ToolError):
                if os.path.isfile(path := files.resolve(cwd, name)):
                    found.setdefault(path, name)
                    break
    return found


def _contents(path: str) -> bytes:
    """Enough of the file to use it, or to tell that it is too large."""
    try:
        files.inspect(path)
        with open(path, "rb", opener=files.opener) as file:
            start = file.read(MAX_BYTES + 1)
            shrinks = SIGNATURE.match(start) or path.lower().endswith(NOTEBOOK)
            return start + file.read(MAX_FILE_BYTES) if shrinks else start
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _text(file: FileText, data: bytes) -> str:
    from treadle.tools.pdf import is_pdf

    if is_pdf(data):
        raise UsageError("it is a PDF, whose pages `read` gives")
    is_whole = len(data) <= MAX_BYTES or file.is_notebook
    data = (file.readable(data) or b"") if is_whole else data
    if text.is_binary(data) and not encodings.marked(data):
        raise UsageError("it is binary")
    if len(data) > MAX_BYTES:
        raise UsageError(f"it is over {MAX_BYTES:,} bytes, so read it in parts")
    if not encodings.is_utf8(data):
        raise UsageError("it is not UTF-8, so give `read` its `encoding`")
    return text.shown(data).rstrip("\n")
