"""A session for people to read: as Markdown, or as one page that needs nothing else."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from markdown_it import MarkdownIt

from treadle.app.listing import timestamp
from treadle.app.records import markup
from treadle.app.records.jsonl import Log
from treadle.core import events as ev
from treadle.core.content import Image, Text, Thinking, ToolCall
from treadle.core.text import one_line, plain


class Entry(NamedTuple):
    kind: Literal["user", "model", "thinking", "call", "error", "note"]
    label: str
    texts: Sequence[str] = ()
    diff: str = ""
    images: Sequence[Image] = ()


def _entries(log: Log) -> Iterator[tuple[int | None, Entry]]:
    """Each with its event's number. A call and its result are one entry."""
    waiting: dict[str, tuple[int | None, ToolCall]] = {}
    for record in log.records:
        match event := record.event:
            case ev.Reply():
                waiting |= {call.id: (record.seq, call) for call in event.calls}
                for part in event.parts:
                    if isinstance(part, Thinking) and part.text.strip():
                        yield record.seq, Entry("thinking", "Reasoning", [part.text])
                    elif isinstance(part, Text) and part.text.strip():
                        yield record.seq, Entry("model", event.model, [part.text])
            case ev.ToolResult() if event.call in waiting:
                yield record.seq, _call(waiting.pop(event.call)[1], event)
            case ev.Forked():
                yield from ((seq, _call(call, None)) for seq, call in waiting.values())
                waiting.clear()
                yield record.seq, Entry("note", f"The above is a copy from {event.origin}")
            case _ if entry := _remark(event):
                yield record.seq, entry
    yield from ((seq, _call(call, None)) for seq, call in waiting.values())


def _remark(event: ev.Event) -> Entry | None:
    match event:
        case ev.Message(source="user"):
            return Entry("user", "User", [event.text], images=event.images)
        case ev.Message():
            return Entry("note", "Notice", [event.text], images=event.images)
        case ev.Question():
            return Entry(
                "note", "Question", [event.text], event.action.diff if event.action else ""
            )
        case ev.Answered():
            return Entry("user", "Answer", [event.answer])
        case ev.Compacted():
            return Entry("note", "The earlier turns were summarised", [event.summary])
        case ev.Rewound():
            return Entry("note", f"Runs {'redone' if event.redo else 'undone'}: {event.runs}")
        case ev.RunEnded(status="failed"):
            return Entry("error", "The run failed", [event.text])
        case ev.RunEnded():
            return Entry("note", f"Run {event.status}")
        case ev.SettingsChanged(reason=text) | ev.Noted(text=text) if text:
            return Entry("note", "Note", [text])
    return None


def _call(call: ToolCall, result: ev.ToolResult | None) -> Entry:
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict)
    except (msgspec.DecodeError, RecursionError):
        arguments = {"arguments": call.arguments}
    values = [
        v if isinstance(v, str) else msgspec.json.encode(v).decode() for v in arguments.values()
    ]
    label = f"{call.name} {values[0] if values else ''}"
    given = "\n".join(f"{name}: {value}" for name, value in zip(arguments, values, strict=True))
    if result is None:
        return Entry("call", label, [given, "[No result was recorded.]"])
    texts = [result.text] if result.diff else [given, result.text]
    return Entry("error" if result.is_error else "call", label, texts, result.diff, result.images)


def _subtitle(log: Log) -> str:
    steps = sum(isinstance(record.event, ev.Reply) for record in log.records)
    return f"Session {log.id} · {timestamp(log.records[0].at)} · {steps:,} step{'s' * (steps != 1)}"


def page(logs: Sequence[Log]) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    digest = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="referrer" content="no-referrer">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{markup.text(logs[0].title)}</title>\n<style>{style}</style>\n<main>",
    ]
    for log in logs:
        level = "h1" if log is logs[0] else "h2"
        lines.append(f"<header><{level}>{markup.text(log.title)}</{level}>")
        lines.append(f"<p>{markup.text(_subtitle(log))}</p></header>")
        lines += [_as_html(seq, entry) for seq, entry in _entries(log)]
    return "\n".join([*lines, "</main>\n</html>\n"])


def _as_html(seq: int | None, entry: Entry) -> str:
    render = markup.markdown if entry.kind == "model" else markup.preformatted
    body = "".join(render(text) for text in entry.texts if text.strip())
    body += (markup.diff(entry.diff) if entry.diff else "") + "".join(
        map(markup.image, entry.images)
    )
    label = f'<span class="seq">{seq}</span>{markup.text(one_line(entry.label))}'
    if entry.kind in ("user", "model") or not body:
        return f'<section class="{entry.kind}"><div class="label">{label}</div>{body}</section>'
    shown = " open" if entry.diff or entry.kind in ("error", "note") else ""
    return f'<details class="{entry.kind}"{shown}><summary>{label}</summary>{body}</details>'


def markdown(logs: Sequence[Log]) -> str:
    blocks = []
    for log in logs:
        blocks += [f"# {_inline(log.title)}", _inline(_subtitle(log))]
        for seq, entry in _entries(log):
            blocks.append(f"**{_inline(entry.label)}** · {seq}")
            render = _quoted if entry.kind in ("user", "model") else _fenced
            blocks += [render(text) for text in entry.texts if text.strip()]
            blocks += [_fenced(entry.diff, "diff")] if entry.diff else []
            blocks += ["(An image is left out.)"] * len(entry.images)
    return "\n\n".join(blocks) + "\n"


def _inline(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$#]", r"\\\g<0>", one_line(text))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{plain(text).rstrip()}\n{fence}"


_viewer = MarkdownIt("commonmark").enable("table")


def _quoted(text: str) -> str:
    """A quote ends whatever the text leaves open. What a viewer would run or load is fenced."""
    quote = "\n".join(f"> {line}" for line in plain(text).strip("\n").split("\n"))
    tokens = (each for token in _viewer.parse(quote) for each in (token, *(token.children or ())))
    active = "![" in text or any(token.type.startswith("html") for token in tokens)
    return _fenced(text) if active else quote
