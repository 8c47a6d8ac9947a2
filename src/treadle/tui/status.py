"""The lines around the composer: what is going on, what is on offer, and what it has cost."""

import time
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from treadle.client.queries import SessionStatus
from treadle.core.grant import RunSettings
from treadle.core.text import counted, dollars, one_line
from treadle.settings.options import PLAN
from treadle.tools.todo import TodoItem
from treadle.transcript.course import elapsed
from treadle.tui.keys import Keymap
from treadle.tui.watch import Watch

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPINNER_SECONDS = 0.125
SHOWN_ITEMS = 4
SHOWN_QUEUED = 3
SHOWN_CHOICES = 6
MAX_CHARS = 300
MAX_PATH_CHARS = 4096
LEAST_NAME_CHARS = 10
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
            ("↳ follow-up " if say.after else "↳ steer ", "magenta"),
            one_line(say.typed or say.text, MAX_CHARS),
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


def activity(watch: Watch | None, busy: str, since: float, width: int, keys: Keymap) -> Text | None:
    """Draws the spinner and its hints. `busy` names what the terminal itself waits for."""
    hints = [keys.hint("stop", "cancels")] if busy.startswith(("/", "!")) else []
    seconds = time.monotonic() - since
    spinner = SPINNER[int(seconds / SPINNER_SECONDS) % len(SPINNER)]
    if watch:
        row, jobs = watch.status.row, len(watch.status.jobs)
        if row.status in ("running", "queued"):
            hints += ["in another process"] * watch.elsewhere
            hints += [keys.hint("interrupt" if row.parent else "stop", "stops")] * (not busy)
            # The log has the time, so it is the same in a terminal that has only just looked in.
            if not busy and row.status == "running":
                seconds = watch.conversation.clock.read(time.time())
            awaited = any(not job.started.service for job in watch.status.jobs)
            doing = "waiting for jobs" if awaited and watch.conversation.answered else "working"
            usual = doing if row.status == "running" else "queued"
            busy = busy or (row.obstacle or usual).partition(":")[0]
        elif watch.fault or row.resumable or (row.finished and watch.status.queued):
            hints += [keys.hint("send", "goes on")] * (not row.parent)
        hints += [keys.hint("previous", "takes back")] * bool(watch.status.queued)
        hints += [f"{counted(jobs, 'job')} ({keys.name('jobs') or '/jobs'})"] * bool(jobs)
    if not busy:
        return Text(fitting(joined(*hints), width), "dim") if any(hints) else None
    line = Text.assemble((f"{spinner} {busy} ", "cyan"))
    return line.append(fitting(joined(elapsed(seconds), *hints), width - line.cell_len), "dim")


def fitting(text: str, width: int) -> str:
    """Keeps as many of a line's hints as fit whole."""
    for between in (" · ", ", "):
        while cell_len(text) > width and between in text:
            text = text.rpartition(between)[0]
    return text


def place_label(directory: str, branch: str, width: int) -> str:
    """Names the directory and the branch. The directory's first parts give way, then the branch."""
    parts = one_line(directory, MAX_PATH_CHARS).split("/")
    paths = ["/".join(parts), *("…/" + "/".join(parts[at:]) for at in range(1, len(parts)))]
    branch = one_line(branch, MAX_CHARS)
    for path in paths:
        if cell_len(label := f"{path} ({branch})" if branch else path) <= width:
            return label
    if not branch:
        return _cut(parts[-1], width)
    name = _cut(parts[-1], max(width // 3, width - cell_len(branch) - 3))
    return f"{name} ({_cut(branch, width - cell_len(name) - 3)})"


def mode_name(settings: RunSettings) -> str:
    return "plan" if settings.grant.after_plan or PLAN.get(settings) else settings.grant.mode


def status_line(
    settings: RunSettings | None, window: int | None, watch: Watch | None, width: int, keys: Keymap
) -> Text:
    """Draws the model, the mode and the figures, as fully as they fit. The mode always does."""
    if settings is None:
        return Text(joined("no model", keys.hint("set_up_model", "sets one up")), "yellow")
    mode = mode_name(settings)
    name = one_line(settings.model) + (f" ({settings.think})" if settings.think else "")
    short = name.partition("/")[2] or name
    full, brief, least, *rest = _figures(watch, window) if watch else [""] * 3
    around = len(f" · {mode}")
    choices = [(name, full), (short, full), (short, brief), (short, least)]
    cut = _cut(short, LEAST_NAME_CHARS)
    choices += [(cut, each) for each in (least, *rest, "")]
    shown, figures = next(
        (each for each in choices if cell_len("  ".join(filter(None, each))) + around <= width),
        choices[-1],
    )
    if shown == cut:
        shown = _cut(short, width - around - (len(figures) + 2) * bool(figures))
    line = Text.assemble((f"{shown} · ", "dim"), (mode, MODE_STYLES.get(mode, "dim")))
    return line.append(figures.rjust(width - line.cell_len), "dim")


def _figures(watch: Watch, window: int | None) -> list[str]:
    """Words the figures in ever fewer characters."""
    tokens, spent = watch.conversation.context_tokens, watch.status.spent
    if not spent.input_tokens:
        return [""] * 3
    share = f"{tokens / window:.0%}" if window else _count(tokens)
    # A team's own session makes no requests.
    context = (f"context {share}" + f" of {_count(window or 0)}" * bool(window)) * bool(tokens)
    brief = f"ctx {share}" * bool(tokens)
    cached = f"{spent.cached_tokens / spent.input_tokens:.0%} cached"
    cost = "~" * bool(spent.estimated and spent.cost_usd) + dollars(spent.cost_usd)
    known = cost * (spent.cost_usd is not None)
    return [joined(context, cached, cost), joined(context, cost), joined(brief, known), brief]


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _cut(text: str, width: int) -> str:
    return (
        text if cell_len(text) <= width else set_cell_size(text, max(width - 1, 0)).rstrip() + "…"
    )


def _count(tokens: int) -> str:
    if tokens >= 999_500:
        return f"{tokens / 1e6:.3g}M"
    return f"{tokens / 1000:.3g}k" if tokens >= 1000 else str(tokens)
