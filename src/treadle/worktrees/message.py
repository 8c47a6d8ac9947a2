"""Takes a commit's message from the model's final answer."""

import re
import textwrap
from collections.abc import Sequence

from treadle.core.text import plain

MAX_SUBJECT_CHARS = 72
MAX_BODY_CHARS = 4000
MAX_NAMED = 3
# A longer fence lets the message hold a block of its own.
_BLOCK = re.compile(
    r"^ {0,3}(`{3,}|~{3,}) *(?:git)?commit[^\n]*\n(.*?)(?:^ {0,3}\1[`~]* *$|\Z)",
    re.MULTILINE | re.DOTALL | re.IGNORECASE,
)
_PLEASANTRY = re.compile(r"\A(?:(?:all )?done|ok(?:ay)?|perfect|great|summary)\b[.!:,]\s*", re.I)
_SENTENCE_END = re.compile(r"(?<=\w\w[.!]|.[`)][.!])\s+(?=[A-Z])")


def from_answer(answer: str) -> str:
    """Returns the block that the model was asked for, or else makes a message of its prose.

    It is empty if the answer, as "Done." does, says nothing of the change.
    """
    if block := from_block(answer):
        return block
    lines = without_block(answer).split("\n")
    for number, line in enumerate(lines):
        if line.lstrip().startswith(("```", "~~~", "{", "[")):
            break
        line = _PLEASANTRY.sub("", line.lstrip("#*-> ").replace("**", "").strip())
        subject, *more = _SENTENCE_END.split(line, maxsplit=1)
        if " " in (subject := subject.rstrip(".!: ")):
            return _joined(subject, "\n".join([*more, *lines[number + 1 :]]), MAX_SUBJECT_CHARS)
    return ""


def from_block(answer: str) -> str:
    """Returns the message in the answer's last block marked `commit`, or "" if it has none."""
    blocks = _BLOCK.findall(_tidied(answer))
    subject, _, body = textwrap.dedent(blocks[-1][1] if blocks else "").strip().partition("\n")
    return _joined(subject.strip(), body, most=2 * MAX_SUBJECT_CHARS)


def without_block(answer: str) -> str:
    """Returns what the answer says besides its commit message."""
    return _BLOCK.sub("", _tidied(answer)).strip()


def _tidied(answer: str) -> str:
    return plain(answer.replace("\r\n", "\n")).replace("\0", "").strip()


def from_paths(paths: Sequence[str]) -> str:
    """Returns a subject for a change of which only the files are known."""
    names = [plain(" ".join(path.rpartition("/")[2].split())) for path in paths[:MAX_NAMED]]
    more = f" and {len(paths) - MAX_NAMED:,} more" if len(paths) > MAX_NAMED else ""
    return f"Update {', '.join(names)}{more}"


def _joined(subject: str, body: str, most: int) -> str:
    body = body.strip()[:MAX_BODY_CHARS]
    if len(subject) > most:
        short = textwrap.shorten(subject, MAX_SUBJECT_CHARS, placeholder="…")
        body = f"{subject[:MAX_BODY_CHARS]}\n\n{body}"
        subject = short if short != "…" else subject[:MAX_SUBJECT_CHARS]
    return f"{subject}\n\n{body}".strip()
