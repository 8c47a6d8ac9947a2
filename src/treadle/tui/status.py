"""The lines around the composer: what is going on, what is on offer, and what it has cost."""

import time
from collections.abc import Sequence

from rich.text import Text

from treadle.client.queries import SessionStatus
from treadle.core.grant import RunSettings
from treadle.core.text import counted, dollars, duration, one_line
from treadle.settings.options import PLAN
from treadle.tools.todo import TodoItem
from treadle.tui.watch import Watch

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPINNER_SECONDS = 0.125
SHOWN_ITEMS = 4
SHOWN_QUEUED = 3
SHOWN_CHOICES = 6
MAX_CHARS = 300
MODE_STYLES = {"plan": "cyan", "full": "yellow"}
ITEM_LOOKS = {"pending": ("□", "dim"), "in_progress": ("▶", "cyan"), "done": ("✓", "dim")}


def todo_lines(items: Sequence[TodoItem]) -> list[Text]:
    """Draws the part of the to-do list where the work is, and nothing of a finished one."""
    left = [index for index, item in enumerate(items) if item.status != "done"]
    if not left:
        return []
    first = max(0, min(left[0] - 1, len(items) - SHOWN_ITEMS))
    lines = []
    for item in items[first : first + SHOWN_ITEMS]:
        mark, style = ITEM_LOOKS[item.status]
        lines.append(Text(f"{mark} {one_line(item.text, MAX_CHARS)}", style))
    if len(items) > SHOWN_ITEMS:
        lines.append(Text(f"  {len(items) - len(left)} of {len(items)} done", "dim"))
    return lines


def queued_lines(status: SessionStatus) -> list[Text]:
    says = list(status.queued.values())
    lines = [
        Text.assemble(
            ("↳ follow-up " if say.after else "↳ steer ", "magenta"), one_line(say.text, MAX_CHARS)
        )
        for say in says[-SHOWN_QUEUED:]
    ]
    if len(says) > SHOWN_QUEUED:
        lines.insert(0, Text(f"↳ {len(says) - SHOWN_QUEUED} more", "magenta"))
    return lines


def choice_lines(choices: Sequence[tuple[str, str]], highlighted: int) -> list[Text]:
    first = max(0, highlighted - SHOWN_CHOICES + 1)
    width = min(24, max((len(name) for name, _ in choices), default=0))
    lines = []
    for index, (name, summary) in enumerate(choices[first : first + SHOWN_CHOICES], first):
        mark, style = ("▸ ", "bold cyan") if index == highlighted else ("  ", "")
        name = mark + one_line(name, MAX_CHARS).ljust(width)
        lines.append(Text.assemble((name, style), (f"  {one_line(summary, MAX_CHARS)}", "dim")))
    return lines


def activity(watch: Watch | None, busy: str, since: float) -> Text | None:
    """Draws the spinner and its hints. `busy` names what the terminal itself waits for."""
    hints = ["esc cancels"] if busy.startswith(("/", "!")) else []
    if watch:
        row, jobs = watch.status.row, len(watch.status.jobs)
        if row.status in ("running", "queued"):
            hints += ["in another process"] * watch.elsewhere
            hints += ["ctrl+c stops" if row.parent else "esc stops"] * (not busy)
            usual = "working" if row.status == "running" else "queued"
            busy = busy or (row.obstacle or usual).partition(":")[0]
        elif watch.fault or row.resumable or (row.finished and watch.status.queued):
            hints += ["enter goes on"] * (not row.parent)
        hints += ["↑ takes back"] * bool(watch.status.queued)
        hints += [f"{counted(jobs, 'job')} (ctrl+t)"] * bool(jobs)
    if not busy:
        return Text(" · ".join(hints), "dim") if hints else None
    seconds = time.monotonic() - since
    spinner = SPINNER[int(seconds / SPINNER_SECONDS) % len(SPINNER)]
    rest = " · ".join([duration(seconds), *hints])
    return Text.assemble((f"{spinner} {busy} ", "cyan"), (rest, "dim"))


def status_line(
    settings: RunSettings | None, window: int | None, watch: Watch | None, width: int
) -> Text:
    """Draws the model, the mode and the figures. The model's name gives way to the rest."""
    if settings is None:
        return Text("no model · F2 sets one up", "yellow")
    mode = "plan" if settings.grant.after_plan or PLAN.get(settings) else settings.grant.mode
    rest = Text.assemble(" · ", (mode, MODE_STYLES.get(mode, "dim")))
    figures = _figures(watch, window) if watch else ""
    name = one_line(settings.model) + (f" ({settings.think})" if settings.think else "")
    space = width - rest.cell_len - len(figures) - 2
    line = Text(name if len(name) <= space else name.partition("/")[2])
    line.truncate(max(space, 8), overflow="ellipsis")
    line.append(rest).stylize("dim", 0, len(line) - len(rest) + 3)
    return line.append(figures.rjust(width - line.cell_len), "dim")


def _figures(watch: Watch, window: int | None) -> str:
    tokens, spent = watch.conversation.context_tokens, watch.status.spent
    if not spent.input_tokens:
        return ""
    context = f"{tokens / window:.0%} of {_count(window)}" if window else _count(tokens)
    cached = f"{spent.cached_tokens / spent.input_tokens:.0%} cached"
    cost = "~" * bool(spent.estimated and spent.cost_usd) + dollars(spent.cost_usd)
    # A team's own session makes no requests.
    return " · ".join([f"context {context}"] * bool(tokens) + [cached, cost])


def _count(tokens: int) -> str:
    if tokens >= 999_500:
        return f"{tokens / 1e6:.3g}M"
    return f"{tokens / 1000:.3g}k" if tokens >= 1000 else str(tokens)
