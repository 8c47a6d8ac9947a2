"""Writes a pull request's description: the model's text, made harmless, and then the receipt.

The receipt lies between two comments. The first holds its digest, which shows whether a person has
edited it since.
"""

import re
from collections.abc import Iterator

from treadle.core.text import one_line, plain
from treadle.transcript import markdown as md
from treadle.util.files import digest

# GitHub refuses more than 65,536 characters. Bytes are never fewer, however it counts.
MAX_BODY_BYTES = 65_536
MAX_SUMMARY_BYTES = 20_000
MAX_TITLE_CHARS = 200
MARK = "treadle:receipt"
# With a space of no width.
UNMENTION = "@\u200b"
CUT = "[The rest is left out.]"

_RECEIPT = re.compile(
    rf"^<!-- {MARK} (?P<digest>\w+) -->\r?\n"
    rf"(?P<text>(?:(?!<!-- {MARK} ).)*?)\r?\n<!-- /{MARK} -->",
    re.MULTILINE | re.DOTALL,
)
_FENCE = re.compile(r" *(?P<fence>`{3,}+(?!.*`)|~{3,}) *(?P<language>[\w+-]*)")
# Only after a space, where no URL can have taken its first backtick.
_CODE = re.compile(r"(?<!\S)(\(?`[^`]+`)(?!`)")
# What could begin HTML, a link, an image, a table or code, or escape one of our own escapes.
_ACTIVE = re.compile(r"[\\`<\[\]|&$]|~(?=~~)")
_TABLE_RULE = re.compile(r"[\s>]*[:-][\s:-]*")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@")
# GitHub passes over a name right after a backtick, so a decorator can stay as it is written.
_UNQUOTED_MENTION = re.compile(r"(?<![A-Za-z0-9`])@")


def unmentioning(text: str) -> str:
    """Returns a title or a commit's message, which have no markup, so that it pings nobody."""
    return _UNQUOTED_MENTION.sub(UNMENTION, text.replace(UNMENTION, "@"))


def title_of(subject: str) -> str:
    return unmentioning(one_line(subject.replace(UNMENTION, "@"), MAX_TITLE_CHARS))


def harmless(text: str) -> str:
    """Returns Markdown that mentions nobody, loads nothing, and leaves nothing open.

    Lists, emphasis and code keep their form.
    """
    text = plain(text.replace(UNMENTION, "@")).replace(MARK, MARK.replace(":", " "))
    whole = "\n".join(_harmless_lines(text)).strip("\n")
    if len(whole.encode()) <= MAX_SUMMARY_BYTES:
        return whole
    # It is the source that is cut, since the result could be cut inside a fence.
    kept = int(0.9 * len(text) * MAX_SUMMARY_BYTES / len(whole.encode()))
    return f"{harmless(text[:kept])}\n\n{CUT}"


def _harmless_lines(text: str) -> Iterator[str]:
    lines = iter(text.split("\n"))
    for line in lines:
        if opening := _FENCE.match(line):
            inside = []
            for inner in lines:
                if inner.strip().startswith(opening["fence"]) and len(set(inner.strip())) == 1:
                    break
                inside.append(inner)
            yield md.fenced("\n".join(inside), opening["language"])
        elif _TABLE_RULE.fullmatch(line):
            yield re.sub("[:-]", r"\\\g<0>", line, count=1)
        else:
            pieces = _CODE.split(line)
            yield "".join(each if n % 2 else _escaped(each) for n, each in enumerate(pieces))


def _escaped(prose: str) -> str:
    # A backslash does not stop a mention, which GitHub looks for in the rendered text.
    return _MENTION.sub("@&#8203;", _ACTIVE.sub(r"\\\g<0>", prose))


def with_receipt(body: str, receipt: str) -> str | None:
    """Puts the receipt in the last one's place or, if a person has changed that, at the end.

    Everything else stays byte for byte. None means that there is no room.
    """
    block = f"<!-- {MARK} {_digest(receipt)} -->\n{receipt}\n<!-- /{MARK} -->"
    found = list(_RECEIPT.finditer(body))
    if found and found[-1]["digest"] == _digest(receipt):
        return body
    if found and found[-1]["digest"] == _digest(found[-1]["text"]):
        new = body[: found[-1].start()] + block + body[found[-1].end() :]
    else:
        new = f"{body}\n\n{block}" if body else block
    return new if len(new.encode(errors="replace")) <= MAX_BODY_BYTES else None


def _digest(text: str) -> str:
    # GitHub's editor saves every line with CRLF.
    return digest(text.replace("\r\n", "\n"), 12)
