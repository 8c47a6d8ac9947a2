"""A session for people to read: as Markdown, or as one page that needs nothing else."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from markdown_it import MarkdownIt

from treadle.core import events as ev
from treadle.core.content import Image, Text, Thinking, ToolCall
from treadle.core.text import one_line, plain
from treadle.export.jsonl import Outline
from treadle.sessions.queries import timestamp
from treadle.transcript import html


class Entry(NamedTuple):
    kind: Literal["user", "model", "thinking", "call", "error", "note"]
    label: str
    texts: Sequence[str] = ()
    diff: str = ""
    images: Sequence[Image] = ()


def _entries(records: Iterable[ev.Record]) -> Iterator[tuple[int | None, Entry]]:
    """Each with its event's number. A call and its result are one entry."""
    waiting: dict[str, tuple[int | None, ToolCall]] = {}
    for record in records:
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


def _subtitle(outline: Outline) -> str:
    steps = f"{outline.steps:,} step{'s' * (outline.steps != 1)}"
    return f"Session {outline.id} · {timestamp(outline.began)} · {steps}"


class Page:
    def __init__(self) -> None:
        # The event that shows each image, by its digest.
        self._shown: dict[bytes, int | None] = {}

    def body(self, records: Iterable[ev.Record]) -> Iterator[bytes]:
        for seq, entry in _entries(records):
            images = "".join(self._image(seq, image) for image in entry.images)
            yield f"{_as_html(seq, entry, images)}\n".encode()

    def frame(self, outlines: Sequence[Outline]) -> list[bytes]:
        headers = [
            f"<header><{level}>{html.text(each.title)}</{level}>\n"
            f"<p>{html.text(_subtitle(each))}</p></header>\n"
            for each, level in zip(outlines, chain(["h1"], repeat("h2")), strict=False)
        ]
        headers[0] = _head(outlines[0].title) + headers[0]
        return [text.encode() for text in (*headers, "</main>\n</html>\n")]

    def _image(self, seq: int | None, image: Image) -> str:
        if (digest := hashlib.sha256(image.data).digest()) in self._shown:
            return f"<p>[The same image as above, at {self._shown[digest]}]</p>"
        self._shown[digest] = seq
        return html.image(image)


def _head(title: str) -> str:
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
        f"<title>{html.text(title)}</title>\n<style>{style}</style>\n<main>\n",
    ]
    return "\n".join(lines)


def _as_html(seq: int | None, entry: Entry, images: str) -> str:
    render = html.markdown if entry.kind == "model" else html.preformatted
    body = "".join(render(text) for text in entry.texts if text.strip())
    body += (html.diff(entry.diff) if entry.diff else "") + images
    label = f'<span class="seq">{seq}</span>{html.text(one_line(entry.label))}'
    if entry.kind in ("user", "model") or not body:
        return f'<section class="{entry.kind}"><div class="label">{label}</div>{body}</section>'
    shown = " open" if entry.diff or entry.kind in ("error", "note") else ""
    return f'<details class="{entry.kind}"{shown}><summary>{label}</summary>{body}</details>'


class Markdown:
    def body(self, records: Iterable[ev.Record]) -> Iterator[bytes]:
        for seq, entry in _entries(records):
            render = _quoted if entry.kind in ("user", "model") else _fenced
            blocks = [f"**{_inline(entry.label)}** · {seq}"]
            blocks += [render(text) for text in entry.texts if text.strip()]
            blocks += [_fenced(entry.diff, "diff")] if entry.diff else []
            blocks += ["(An image is left out.)"] * len(entry.images)
            yield "".join(f"\n{block}\n" for block in blocks).encode()

    def frame(self, outlines: Sequence[Outline]) -> list[bytes]:
        headers = [
            f"\n# {_inline(each.title)}\n\n{_inline(_subtitle(each))}\n" for each in outlines
        ]
        return [text.encode() for text in (headers[0].lstrip(), *headers[1:], "")]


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
