"""`eval`."""

import asyncio
import shutil
import signal
import sys
import time
from functools import partial
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from treadle.cli.common import print_json, print_table, tell, warn, with_runtime
from treadle.cli.foreground import EXIT_CODES, Foreground
from treadle.cli.options import detach_flag, flags, json_lines_flag, options_from, run_flags
from treadle.cli.progress import Progress
from treadle.cli.questions import at_terminal
from treadle.client.session import Run, resume_run, run_of
from treadle.client.store import database_url
from treadle.core.errors import UsageError
from treadle.core.events import Closing, Noted, Record, RunEnded
from treadle.core.live import Notice, Retrying
from treadle.core.next_action import OUTAGE
from treadle.core.text import dollars, duration, one_line, plain
from treadle.evals import operations, outputs, start, submission, wording
from treadle.evals.candidates import DEFAULT_TASKS
from treadle.evals.plan import MAX_RUNS, PLAN, TASK
from treadle.evals.results import Evaluation
from treadle.evals.scores import with_scores
from treadle.evals.start import EvalRequest
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.settings.options import MOST_ATTEMPTS, NO_CAP, PREPARATION, LimitOptions

MOST = click.IntRange(1, MAX_RUNS)
MAX_VARIANTS_CHARS = 50
# The notes that hold the answers, and those about a branch on which an evaluation leaves no work.
UNSHOWN = (TASK.about("").name, submission.OFFERED.about("").name, "fleet.")
# The flags that go with showing evaluations.
SHOWING = ("evaluation", "listing", "predictions", "saved_tasks", "as_json", "yes", "wait")

task_flags = flags(
    click.option(
        "--from-commits",
        "commits",
        type=MOST,
        metavar="N",
        help=f"Take N tasks from the history (the default, with {DEFAULT_TASKS}).",
    ),
    click.option(
        "--from-sessions",
        "sessions",
        type=MOST,
        metavar="N",
        help="Take N tasks from past sessions that had a check.",
    ),
    click.option("--tasks", "file", metavar="FILE", help="Take the tasks in a JSONL file."),
    click.option("--dry-run", is_flag=True, help="Only prove and list the tasks, which is free."),
    click.option(
        "--save-tasks", "saved_tasks", metavar="FILE", help="Write the tasks, for --tasks."
    ),
    click.option("--predictions", metavar="FILE", help="Write SWE-bench predictions."),
)
# Four of these take the place of the flags that `run` has under their names.
comparison_flags = flags(
    click.option(
        "-m", "--model", "models", multiple=True, metavar="PROVIDER/NAME", help="Repeat to compare."
    ),
    click.option("--role", "roles", multiple=True, metavar="NAME", help="Repeat to compare."),
    click.option(
        "--attempts",
        multiple=True,
        type=click.IntRange(1, MOST_ATTEMPTS),
        metavar="N",
        help="Try each task N times at once. Repeat to compare.",
    ),
    click.option("--repeats", type=MOST, default=1, metavar="N", help="Run each task N times."),
    click.option(
        "--parallel",
        type=click.IntRange(1, start.MAX_PARALLEL),
        default=start.DEFAULT_PARALLEL,
        metavar="N",
        help=f"How many runs work at once (default {start.DEFAULT_PARALLEL}).",
    ),
    click.option(
        "--max-cost",
        metavar="USD",
        help=f"Park before the whole evaluation spends more than this, or `{NO_CAP}`.",
    ),
    click.option(
        "--max-run-cost",
        metavar="USD",
        help=f"Fail a run that has spent this, or `{NO_CAP}` (default {start.RUN_COST_USD:g}).",
    ),
    click.option(
        "--max-steps",
        type=click.IntRange(min=1),
        metavar="N",
        help="Fail a run at this many replies.",
    ),
    click.option(
        "--max-tokens",
        type=click.IntRange(min=1),
        metavar="N",
        help="Fail a run at this many tokens.",
    ),
    click.option(
        "--timeout",
        metavar="DURATION",
        help=f"Fail a run after this long (default {duration(start.RUN_SECONDS)}).",
    ),
)


def _without_repeats(command: click.Command) -> click.Command:
    """Keeps the first of the flags that have one name, and hides those that are refused."""
    first: dict[str, click.Parameter] = {}
    for flag in command.params:
        first.setdefault(flag.opts[-1], flag)
        if isinstance(flag, click.Option) and flag.name in (*start.REFUSED, "worktree"):
            flag.hidden = True
    command.params = list(first.values())
    return command


@_without_repeats
@click.command("eval")
@click.argument("evaluation", required=False)
@task_flags
@comparison_flags
@click.option("--fresh", is_flag=True, help="Start anew, even if the same one is unfinished.")
@click.option("--list", "listing", is_flag=True, help="List the evaluations.")
@click.option(
    "--wait", is_flag=True, help="Wait for the result of one on the fleet, or of EVALUATION."
)
@click.option("-y", "--yes", is_flag=True, help="Start without asking.")
@click.option("--session", "name", metavar="NAME", help="Give the evaluation this name.")
@click.option("-C", "directory", metavar="DIR", help="Work in this directory.")
@run_flags
@detach_flag
@json_lines_flag
@with_runtime
async def eval(
    runtime: Runtime,
    evaluation: str | None,
    fresh: bool,
    listing: bool,
    wait: bool,
    yes: bool,
    name: str | None,
    directory: str | None,
    detach: bool,
    as_json: bool,
    **values: Any,
) -> int:
    """Measure how often a model solves tasks of this repository, and what that costs.

    The same command carries on an evaluation that is unfinished. With EVALUATION, show its results.
    """
    asked = {key: values.pop(key) for key in EvalRequest.__struct_fields__ if key in values}
    request, options = EvalRequest(**asked, unattended=detach), options_from(values)
    if listing or evaluation is not None:
        _refuse_other_flags()
        if evaluation and wait:
            return await _await_result(runtime, evaluation, request, as_json)
        return await (
            _show(runtime, evaluation, request, as_json) if evaluation else _list(runtime, as_json)
        )
    # The files are this machine's to write.
    wait = wait or bool(options.get("fleet") and (request.predictions or request.saved_tasks))
    if wait and detach:
        hint = "Later, `treadle eval ID` takes --wait, --predictions and --save-tasks."
        raise UsageError("with --detach, nothing here waits for the result", hint)
    caller = CallerResources(attended=at_terminal() and not as_json)
    draft = await start.draft(runtime, request, name, directory, options, caller)
    id = None if fresh else await start.find_unfinished(runtime, draft, name)
    limits = LimitOptions(max_cost=options["max_cost"]) if "max_cost" in options else LimitOptions()
    ready = await submission.prepare(runtime, draft) if draft.on_fleet and not id else None
    if id:
        tell(*await start.describe_rest(runtime, id, limits))
    else:
        plan = PLAN.get(draft.settings)
        assert plan
        tell(*wording.proposal(plan, draft.settings.grant.limits))
    if ready and (given := PREPARATION.get(ready.run.settings)) and given.warning:
        warn(given.warning)
    if caller.attended and not (yes or request.dry_run):
        _confirm()
    if id:
        await start.reopen(runtime, id, draft)
    beside_others = fresh or bool(name)
    if draft.on_fleet:
        id = id or draft.id
        if ready:
            await start.submit(runtime, ready, beside_others=beside_others)
        else:
            await (await resume_run(runtime, id, limits, caller)).wait()
        if not database_url(runtime.env):
            warn("TREADLE_DATABASE_URL is not set, so only a worker in this home can take it")
        if wait:
            return await _await_result(runtime, id, request, as_json)
        return await _report_handed_over(runtime, id, "fleet", as_json)
    begin = partial(start.begin, runtime, draft, beside_others=beside_others)
    if detach:
        id = id or (await begin()).session.id
        return await _hand_over(runtime, id, limits, as_json)
    foreground = EvalForeground(runtime, as_json)
    if id:
        return await foreground.watch(await resume_run(runtime, id, limits, foreground.caller))
    return await foreground.watch(run_of(await begin()))


async def _hand_over(runtime: Runtime, id: str, limits: LimitOptions, as_json: bool) -> int:
    from treadle.daemon import client

    await client.hand_over(runtime, id, limits)
    return await _report_handed_over(runtime, id, "daemon", as_json)


async def _report_handed_over(runtime: Runtime, id: str, to: str, as_json: bool) -> int:
    if as_json:
        _print(await operations.describe_evaluation(runtime, id), as_json)
    else:
        click.echo(id)
        tell(f"handed to the {to} · see how it stands with: treadle eval {id}")
    return 0


async def _await_result(runtime: Runtime, name: str, request: EvalRequest, as_json: bool) -> int:
    """Watches an evaluation that others drive. Ending this leaves it running."""
    id = (await operations.describe_evaluation(runtime, name)).session
    outputs.destinations(request.predictions, request.saved_tasks)
    if not as_json:
        tell(f"evaluation {id} · it goes on without this command. To end it: treadle stop {id}")
    progress = Progress(sys.stderr, id)
    at_rest = asyncio.create_task(operations.until_at_rest(runtime, id))
    async for record in runtime.follow(id, 0, at_rest):
        if (shown := _is_shown(record, id, as_json)) and as_json:
            print_json(record.to_dict())
        elif shown:
            progress.draw(record)
    await at_rest
    found = await operations.describe_evaluation(runtime, id)
    # With no task there is nothing to put in the place of a file that is there.
    await _show(runtime, id, request if found.tasks else EvalRequest(), as_json)
    return EXIT_CODES.get(found.status, 0)


def _is_shown(record: Record, root: str, as_json: bool) -> bool:
    event = record.event
    if isinstance(event, Retrying) or (isinstance(event, Noted) and event.topic == OUTAGE):
        return True
    if record.session != root:
        return False
    if isinstance(event, Noted):
        return not event.topic.startswith(UNSHOWN)
    return as_json or isinstance(event, Closing | RunEnded | Notice)


def _confirm() -> None:
    """Asks whether to go on. The event loop's own handler would hold a Ctrl-C back."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        click.confirm("Go on?", err=True, abort=True)
    finally:
        signal.signal(signal.SIGINT, previous)


class EvalForeground(Foreground):
    """Watches an evaluation. Its runs are many and side by side, so each gets just one line."""

    def shows(self, record: Record, root: str) -> bool:
        return _is_shown(record, root, self.as_json)

    async def watch(self, run: Run) -> int:
        if not self.as_json:
            tell(f"evaluation {run.session.id}")
        result, progress = await self.follow(run)
        found = await operations.describe_evaluation(self.runtime, result.session)
        _print(found, self.as_json)
        if not self.as_json:
            ways = {"completed": f"treadle eval {found.session}", "stopped": "the same command"}
            result = replace(result, usage=found.usage)
            progress.closing(result, ways.get(found.status, f"treadle show {found.session}"))
        return self.exit_code(result)


def _refuse_other_flags() -> None:
    context = click.get_current_context()
    for flag in context.command.params:
        is_given = context.get_parameter_source(flag.name or "") == ParameterSource.COMMANDLINE
        if is_given and flag.name not in SHOWING:
            hint = "`treadle resume EVALUATION` carries one on, and --session names a new one."
            raise UsageError(f"{flag.opts[-1]} is not for showing evaluations", hint)


async def _show(runtime: Runtime, id: str, request: EvalRequest, as_json: bool) -> int:
    found = await operations.describe_evaluation(runtime, id)
    files = outputs.destinations(request.predictions, request.saved_tasks)
    for path in await outputs.write(runtime, found.session, *files):
        tell(f"wrote {path}")
    _print(found, as_json)
    if not as_json and found.status != "completed":
        tell(*filter(None, [f"status: {found.status}", found.text]))
    return 0


def _print(found: Evaluation, as_json: bool) -> None:
    if as_json:
        print_json(with_scores(found))
    elif found.tasks:
        print(plain(wording.report(found, shutil.get_terminal_size().columns)), flush=True)


async def _list(runtime: Runtime, as_json: bool) -> int:
    found = await operations.list_evaluations(runtime)
    if as_json:
        print_json([with_scores(each) for each in found])
        return 0
    rows = [
        (
            each.session,
            each.status,
            f"{duration(time.time() - each.created)} ago",
            each.tasks,
            f"{each.passed}/{each.planned}",
            dollars(each.usage.cost_usd) if each.usage.tokens else "",
            one_line(", ".join(each.variants), MAX_VARIANTS_CHARS),
            each.project,
        )
        for each in found
    ]
    header = ("ID", "STATUS", "STARTED", "TASKS", "PASSED", "COST", "VARIANTS", "PROJECT")
    print_table(header, rows, "no evaluations yet")
    return 0
