"""What a command printed, and what its call returned, as a person should read it."""

import re

from treadle.core.regex import lazy_compile

# Erasing the line and hiding the cursor leave no text, and column 1 is where a return goes.
_NO_TEXT = lazy_compile(r"\x1b\[(?:[012]?K|0?J|\?25[hl]|\?2026[hl])")
_TO_START = lazy_compile(r"\x1b\[[01]?G")
_UP = lazy_compile(r"\x1b\[(\d{0,3})[AF]")
_COLOUR = lazy_compile(r"\x1b\[[0-9;]*m")
_PROMISE = lazy_compile(
    r"\. You will be told when it ends[^\]\n]{0,80}|(?<=\.) You will get its report\."
)
_IN_BACKGROUND = lazy_compile(
    r"^\[[^\n]* in the background as job [^\n]*\]\Z|\ARunning in the background as job \S+",
    re.MULTILINE,
)
_JOB_ENDED = lazy_compile(
    r"\A(Job \S+) \((.*)\) ended: (.*?)\.(?: Its output ends:)?$", re.MULTILINE
)
_USER_RAN = lazy_compile(r"\AThe user ran this command themselves\.\n\$ ")


def with_returns(printed: str) -> str:
    """Spells each way of beginning a line again as a carriage return."""
    return _TO_START.sub("\r", _NO_TEXT.sub("", printed)).replace("\r\n", "\n")


def last_states(printed: str) -> str:
    """Keeps only the last state of each line that a progress bar or a spinner has rewritten."""
    if not any(mark in printed for mark in "\r\b\x1b"):
        return printed
    lines: list[str] = []
    for line in with_returns(printed).split("\n"):
        if ups := sum(int(count or 1) for count in _UP.findall(line)):
            del lines[-ups:]
        states = reversed(_UP.sub("\r", line).split("\r"))
        lines.append(_backspaced(next((each for each in states if _COLOUR.sub("", each)), "")))
    return "\n".join(lines)


def _backspaced(line: str) -> str:
    if "\b" not in line:
        return line
    cells: list[str] = []
    at = 0
    for character in line:
        if character == "\b":
            at = max(0, at - 1)
        else:
            cells[at : at + 1] = character
            at += 1
    return "".join(cells)


def without_promise(result: str) -> str:
    """Drops what the result of a call that goes on as a job promises the model."""
    return _PROMISE.sub("", result)


def headline(notice: str) -> str:
    """Gives one line for a notice to the model, with what a person wants to know of it first."""
    notice = _USER_RAN.sub("the model was told of: ", notice.strip())
    return _JOB_ENDED.sub(r"\1 ended: \3 · \2", notice.partition("\n")[0])


def with_ending(result: str, job: str, outcome: str) -> str:
    """Makes such a result say how its job has ended, in place of saying that it runs."""
    return f"{_IN_BACKGROUND.sub('', result).strip()}\n[job {job}: {outcome}]".lstrip()
