"""A session for people to read: as Markdown, or as one page that needs nothing else."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt

from treadle.core.content import Image
from treadle.core.events import Record
from treadle.core.text import counted, one_line, plain
from treadle.export.jsonl import Outline
from treadle.sessions.queries import timestamp
from treadle.transcript import entries, html, markdown
from treadle.transcript.markdown import fenced
from treadle.transcript.projection import Projection

HIDDEN = (
    # These are never stored.
    entries.Delta,
    entries.Ticker,
    entries.CallPrinted,
    # These say how a run stands for the moment.
    entries.StreamEnded,
    entries.CallRunning,
    entries.ModeInUse,
    entries.ContextSize,
    entries.Queued,
    # A message or a result tells of it.
    entries.JobOutcome,
)
NO_RESULT = entries.CallEnded("", "[No result was recorded.]")


class Passage(NamedTuple):
    kind: Literal["user", "model", "thinking", "call", "error", "note"]
    label: str
    texts: Sequence[str] = ()
    diff: str = ""
    images: Sequence[Image] = ()


def _passages(records: Iterable[Record]) -> Iterator[tuple[int | None, Passage]]:
    """Yields each passage with its event's number. A call and its result are one passage."""
    projection = Projection()
    waiting: dict[str, tuple[int | None, entries.CallMade]] = {}
    for record in records:
        for entry in projection.add(record):
            if isinstance(entry, entries.ForkPoint):
                yield from ((seq, _call(made, NO_RESULT)) for seq, made in waiting.values())
                waiting.clear()
            if isinstance(entry, entries.CallMade):
                waiting[entry.call] = record.seq, entry
            elif isinstance(entry, entries.CallEnded) and entry.call in waiting:
                yield record.seq, _call(waiting.pop(entry.call)[1], entry)
            elif not isinstance(entry, HIDDEN) and (passage := _passage(entry)):
                yield record.seq, passage
    yield from ((seq, _call(made, NO_RESULT)) for seq, made in waiting.values())


def _passage(entry: entries.Entry) -> Passage | None:
    match entry:
        case entries.UserText(text, images):
            return Passage("user", "User", [text], images=images)
        case entries.RuntimeText(text, images):
            return Passage("note", "Notice", [text], images=images)
        case entries.ModelText(text, model=model, is_json=is_json):
            return Passage("model", model or "Answer", [fenced(text, "json") if is_json else text])
        case entries.Thought(text):
            return Passage("thinking", "Reasoning", [text])
        case entries.QuestionPut(question=question):
            diff = question.action.diff if question.action else ""
            return Passage("note", "Question", [question.text], diff)
        case entries.RunOutcome(tone=tone, status=status, reason=reason):
            return Passage("error" if tone == "error" else "note", f"Run {status}", [reason])
        case entries.Remark(text, detail=detail) if text:
            # A label is cut to one line, so a longer text goes below it.
            label, below = (text, "") if one_line(text) == text else ("Note", text)
            return Passage("note", label, [below, detail])
    return None


def _call(made: entries.CallMade, ended: entries.CallEnded) -> Passage:
    texts = [ended.text] if ended.diff else [made.spelt_out, ended.text]
    label = f"{'✗ ' if ended.is_error else ''}{made.tool} {made.summary}"
    return Passage("error" if ended.is_error else "call", label, texts, ended.diff, ended.images)


def _subtitle(outline: Outline) -> str:
    return f"Session {outline.id} · {timestamp(outline.began)} · {counted(outline.steps, 'step')}"


class HtmlWriter:
    def __init__(self) -> None:
        # The event that shows each image, by its digest.
        self._shown: dict[bytes, int | None] = {}

    def body(self, records: Iterable[Record]) -> Iterator[bytes]:
        for seq, passage in _passages(records):
            images = "".join(self._image(seq, image) for image in passage.images)
            yield f"{_as_html(seq, passage, images)}\n".encode()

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


def _as_html(seq: int | None, passage: Passage, images: str) -> str:
    render = html.markdown if passage.kind == "model" else html.preformatted
    body = "".join(render(text) for text in passage.texts if text.strip())
    body += (html.diff(passage.diff) if passage.diff else "") + images
    label = f'<span class="seq">{seq}</span>{html.text(one_line(passage.label))}'
    if passage.kind in ("user", "model") or not body:
        return f'<section class="{passage.kind}"><div class="label">{label}</div>{body}</section>'
    shown = " open" if passage.diff or passage.kind in ("error", "note") else ""
    return f'<details class="{passage.kind}"{shown}><summary>{label}</summary>{body}</details>'


class MarkdownWriter:
    def body(self, records: Iterable[Record]) -> Iterator[bytes]:
        for seq, passage in _passages(records):
            render = _quoted if passage.kind in ("user", "model") else fenced
            blocks = [f"**{_inline(passage.label)}** · {seq}"]
            blocks += [render(text) for text in passage.texts if text.strip()]
            blocks += [fenced(passage.diff, "diff")] if passage.diff else []
            blocks += ["(An image is left out.)"] * len(passage.images)
            yield "".join(f"\n{block}\n" for block in blocks).encode()

    def frame(self, outlines: Sequence[Outline]) -> list[bytes]:
        headers = [
            f"\n# {_inline(each.title)}\n\n{_inline(_subtitle(each))}\n" for each in outlines
        ]
        return [text.encode() for text in (headers[0].lstrip(), *headers[1:], "")]


def _inline(text: str) -> str:
    return markdown.text(one_line(text))


_viewer = MarkdownIt("commonmark").enable("table")


def _quoted(text: str) -> str:
    """Quotes a text, which ends what it leaves open. What would run or load is fenced."""
    if len(text) > html.MAX_MARKDOWN_CHARS:
        return fenced(text)
    quote = "\n".join(f"> {line}" for line in plain(text).strip("\n").split("\n"))
    tokens = (each for token in _viewer.parse(quote) for each in (token, *(token.children or ())))
    active = "![" in text or any(token.type.startswith("html") for token in tokens)
    return fenced(text) if active else quote
