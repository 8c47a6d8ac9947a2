"""Where recipes find their work. Each source yields what there is, most pressing first."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.loops.recipes.ledger import LedgerEntry
from treadle.loops.recipes.plan import WITHHELD, RecipePlan, Source
from treadle.loops.recipes.scratch import scratch_of, shell
from treadle.pull_requests.feedback import end_of_log
from treadle.pull_requests.forge import (
    CANCELLED,
    GITHUB,
    RED,
    Forge,
    ForgeError,
    ForgeRepository,
    login,
)
from treadle.workspace.git import Git
from treadle.workspace.worktrees import ignored
from treadle.workspace.worktrees.working_copy import WorkingCopy

DAY_SECONDS = 86_400
MAX_LOG_CHARS = 24_000
MAX_COMMITS = 200
MAX_REPOSITORIES = 30
MAX_NOTES_CHARS = 1500
MANIFESTS = ("go.mod", "package.json", "pyproject.toml", "Cargo.toml", ".github/workflows")
_REPOSITORY = re.compile(r"(?:(github\.com)[/:]|uses: *)(\w[\w-]*/\w[\w.-]*)")
# More at once would risk the forge's limit on concurrent requests.
ASKED_AT_ONCE = 4
TRIES = 2
# These keep a line short, so that a busy project's fit in one brief.
MAX_NAME_CHARS = 80
MAX_CHECKS_NAMED = 3
_SERVER_ERROR = re.compile(r"(?:HTTP|status code:) 5\d\d|Something went wrong while executing")
# For each lock file, a command that updates it and runs no dependency's code.
UPDATERS = {
    "uv.lock": "uv lock --upgrade --no-build",
    "package-lock.json": "npm update --package-lock-only --ignore-scripts",
    "Cargo.lock": "cargo update",
    "go.sum": "go get -u ./... && go mod tidy",
    # Go refuses to build with a copy of the modules that is out of date.
    "vendor/modules.txt": "go mod vendor",
}
UPDATE_TITLE = "Update the dependencies"


class SourceContext(NamedTuple):
    plan: RecipePlan
    git: Git
    forge: Forge
    # The remote's branch, and its commit.
    branch: str
    tip: str
    # The latest work that was finished.
    last: LedgerEntry | None


class WorkItem(NamedTuple):
    # It becomes part of a branch's name, so it holds no outsider's text.
    key: str
    title: str
    # Called only for the work that is chosen, since it may ask the forge for more.
    brief: Callable[[], str]
    version: str = ""
    # The commit that the run starts from, if it is not the tip.
    start: str | None = None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def red_ci(context: SourceContext) -> Iterator[WorkItem]:
    fields = "databaseId,workflowName,headSha,conclusion,event,url"
    runs = context.forge.listed("run", fields, f"--branch={context.branch}")
    # A fork's pull request can come from a branch of the same name.
    own = [r for r in runs if r["headSha"] == context.tip and "pull_request" not in r["event"]]
    latest = {run["workflowName"]: run for run in reversed(own)}
    judged = (_with_timeout(context.forge, run) for run in latest.values())
    if red := [run for run in judged if run["conclusion"] in RED]:
        title = f"Mend CI on {context.branch} at {context.tip[:7]}"
        yield WorkItem(context.tip[:12], title, partial(_logs, context.forge, red))


def _with_timeout(forge: Forge, run: dict[str, Any]) -> dict[str, Any]:
    """Gives a cancelled run the conclusion `timed_out`, and the job, if one ran out of time."""
    if run["conclusion"] != CANCELLED or not forge.repository:
        return run
    jobs = forge.get_all(f"actions/runs/{run['databaseId']}/jobs", "jobs")
    cancelled = (job["id"] for job in jobs if job["conclusion"] == CANCELLED)
    late = next(filter(forge.has_timed_out, cancelled), None)
    return run | {"conclusion": "timed_out", "late_job": late} if late else run


def _logs(forge: Forge, runs: list[dict[str, Any]]) -> str:
    parts = []
    for run in runs:
        try:
            # `--log-failed` leaves out a step that was cancelled.
            if job := run.get("late_job"):
                log = end_of_log(forge.job_log(job))
            else:
                log = forge.gh("run", "view", str(run["databaseId"]), "--log-failed")
        except ForgeError as error:
            # Logs expire, and a run that never started has none.
            log = f"[No log: {error}]"
        tail = log[-MAX_LOG_CHARS // len(runs) :]
        parts.append(f"{run['workflowName']}: {run['conclusion']}, {run['url']}\n{tail}")
    return "\n\n".join(parts)


def issues(context: SourceContext) -> Iterator[WorkItem]:
    label = context.plan.settings.get("label", "treadle")
    found = context.forge.listed("issue", "number,title,body,comments,url", f"--label={label}")
    for issue in reversed(found):
        said = [f"{login(each)} commented:\n{each['body']}" for each in issue["comments"]]
        text = "\n\n".join([issue["url"], issue["body"], *said])
        title = f"{issue['title']} (#{issue['number']})"
        yield WorkItem(f"issue-{issue['number']}", title, partial(str, text), digest(title + text))


def activity(context: SourceContext) -> Iterator[WorkItem]:
    since = _since(context, days=1)
    # A commit can be much older than its merge, so a time serves only for the first digest.
    seen = context.last and context.git.commit_id(context.last.base)
    parts = {"Commits": _log(context, f"^{seen}" if seen else f"--since={since}", context.tip)}
    for what, heading in (("pr", "Pull requests"), ("issue", "Issues")):
        found = _updated(context.forge, what, since)
        parts[heading] = "\n".join("#{number} {state} {title} {url}".format(**x) for x in found)
    if text := "\n\n".join(f"{heading}:\n{lines}" for heading, lines in parts.items() if lines):
        yield WorkItem(digest(text), f"Activity since {since}", lambda: text)


def _updated(forge: Forge, what: str, since: str) -> list[dict[str, Any]]:
    flags = ("--state=all", f"--search=updated:>{since}")
    try:
        return forge.listed(what, "number,title,state,url", *flags)
    except ForgeError as error:
        # A fork starts out with its issues turned off.
        if "has disabled issues" in str(error):
            return []
        raise


def _since(context: SourceContext, days: int) -> str:
    """Returns when work was last done, or `days` ago, in the forge's form, which sorts as text."""
    at = context.last.at if context.last else time.time() - days * DAY_SECONDS
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


def _log(context: SourceContext, *which: str) -> str:
    flags = ("--no-merges", "--no-show-signature", "--format=%h %an: %s")
    return context.git.text("log", *flags, f"--max-count={MAX_COMMITS}", *which, "--")


def commits(context: SourceContext) -> Iterator[WorkItem]:
    file = context.plan.settings.get("file", "CHANGELOG.md")
    last = context.git.text("rev-list", "--max-count=1", context.tip, "--", file)
    if log := _log(context, f"{last}..{context.tip}" if last else context.tip):
        yield WorkItem(context.tip[:12], f"Bring {file} up to date", lambda: log)


def releases(context: SourceContext) -> Iterator[WorkItem]:
    since = _since(context, days=7)
    declared = context.git.text(
        "grep", "-hE", "github.com|uses:", context.tip, "--", *MANIFESTS, ok=(0, 1)
    )
    named = context.plan.settings.get("repos", "").replace(",", " ").split()
    own = context.forge.host or GITHUB
    given = [_repository(name, own) for name in named]
    found = [
        ForgeRepository(host or own, name.removesuffix(".git"))
        for host, name in _REPOSITORY.findall(declared)
    ]
    notes = []
    for repository in [*dict.fromkeys(given + found)][:MAX_REPOSITORIES]:
        host, name = repository
        try:
            recent = context.forge.api(f"repos/{name}/releases?per_page=5", host)
        except ForgeError as error:
            # A manifest's link need not be to a repository, nor to a forge that is within reach.
            if repository in given or (host == own and "HTTP 404" not in str(error)):
                raise
            continue
        notes += [
            f"{name} {each['tag_name']} {each['html_url']}\n{each['body'] or ''}"[:MAX_NOTES_CHARS]
            for each in recent
            if not each["prerelease"] and (each["published_at"] or "") > since
        ]
    if text := "\n\n".join(notes):
        yield WorkItem(digest(text), f"Releases since {since}", lambda: text)


def _repository(name: str, usual_host: str) -> ForgeRepository:
    """Reads [HOST/]OWNER/NAME."""
    host, _, rest = name.partition("/")
    return ForgeRepository(host.lower(), rest) if "/" in rest else ForgeRepository(usual_host, name)


def experiment(context: SourceContext) -> Iterator[WorkItem]:
    """Yields a new experiment. There is always another to try."""
    title = f"Improve on `{context.plan.settings.get('measure', 'the measure')}`"
    yield WorkItem(os.urandom(6).hex(), title, lambda: f"The baseline is {context.tip}.")


def own_command(context: SourceContext) -> Iterator[WorkItem]:
    plan = context.plan
    given = {f"RECIPE_{name.upper()}": value for name, value in plan.settings.items()}
    env = {**context.forge.env, **given, "RECIPE": plan.folder or "", "RECIPE_COMMIT": context.tip}
    title, _, rest = (text := shell(plan.fetch or "", Path.cwd(), env).strip()).partition("\n")
    if text:
        yield WorkItem(digest(text), title, lambda: rest)


def pull_requests(context: SourceContext) -> Iterator[WorkItem]:
    """Yields one summary of the open pull requests.

    The forge gives up on a query that takes long, as one for many pull requests' checks does. So
    the listing has only what is cheap, and the rest is asked of each.
    """
    listed = context.forge.listed("pr", "number,title,url,author,isDraft,headRefOid")
    pulls = [pull for pull in listed if not pull["isDraft"]]
    with ThreadPoolExecutor(ASKED_AT_ONCE) as pool:
        states = [*pool.map(partial(_state, context.forge), pulls)]
    if states and all("unknown" in state for state in states):
        raise ForgeError("the forge gave a server's error for every open pull request")
    # Should the brief be cut, those that need nobody are the first to go.
    ordered = sorted(zip(pulls, states, strict=True), key=lambda pair: not pair[1])
    if text := "\n".join(_line(pull, state) for pull, state in ordered):
        yield WorkItem("pull-requests", "The open pull requests", lambda: text, digest(text))


def _state(forge: Forge, pull: dict[str, Any]) -> dict[str, Any]:
    """Returns what in a pull request calls for a person.

    One that the forge keeps failing on does not hide the others.
    """
    fields = "--json=reviewDecision,mergeable,statusCheckRollup"
    for _ in range(TRIES):
        try:
            found = json.loads(forge.gh("pr", "view", str(pull["number"]), fields))
        except ForgeError as error:
            if not _SERVER_ERROR.search(str(error)):
                raise
        else:
            state = {"review": found["reviewDecision"], "failing": _failing(found)}
            state["conflicts"] = found["mergeable"] == "CONFLICTING"
            return {name: value for name, value in state.items() if value}
    return {"unknown": True}


def _failing(pull: dict[str, Any]) -> list[str]:
    # A check run has a name and a conclusion. A commit status has a context and a state.
    names = sorted(
        one_line(check.get("name") or check["context"], MAX_NAME_CHARS)
        for check in pull["statusCheckRollup"] or ()
        if (check.get("conclusion") or check.get("state") or "").lower() in RED
    )
    more = len(names) - MAX_CHECKS_NAMED
    return [*names[:MAX_CHECKS_NAMED], f"and {more} more"] if more > 0 else names


def _line(pull: dict[str, Any], state: dict[str, Any]) -> str:
    fields = {"number": pull["number"], "title": one_line(pull["title"], MAX_NAME_CHARS)}
    fields |= {"url": pull["url"], "head": pull["headRefOid"], "author": login(pull)}
    return json.dumps(fields | state, ensure_ascii=False)


def updates(context: SourceContext) -> Iterator[WorkItem]:
    """Yields newer dependencies. The run has no network, so the lock files are updated first."""
    tree = _updated_tree(context)
    if diff := context.git.text("diff-tree", "--patch-with-stat", "--unified=2", context.tip, tree):
        start = context.git.text("commit-tree", tree, "-p", context.tip, "-m", UPDATE_TITLE)
        yield WorkItem(digest(diff), UPDATE_TITLE, lambda: diff, start=start)


def _updated_tree(context: SourceContext) -> str:
    """Updates the dependencies in a copy of the remote's commit, and returns the tree."""
    env = {k: v for k, v in os.environ.items() if not any(fnmatchcase(k, p) for p in WITHHELD)}
    with scratch_of(context.git, context.tip) as scratch:
        git, here, own = scratch.staged, scratch.here, context.plan.settings.get("update")
        usual = [command for name, command in UPDATERS.items() if (here / name).exists()]
        if not (command := own or " && ".join(usual)):
            hint = "Add the recipe with --set update=COMMAND."
            raise UsageError(f"the project has none of {', '.join(UPDATERS)}", hint)
        # Ours need nothing that is installed. The user's may install, and must not do so in theirs.
        copy = scratch.make_working_copy(env) if own else WorkingCopy()
        shell(copy.translate(command), here, copy.environment(env))
        git.run("add", "--update")
        new = git.fields("ls-files", "-z", "-o", "--exclude-standard", "--", str(here / "vendor"))
        brought = set(copy.brought)
        git.update_index((path for path in new if not ignored.within(path, brought)), "--add")
        return git.text("write-tree")


SOURCES: dict[Source | None, Callable[[SourceContext], Iterator[WorkItem]]] = {
    "red-ci": red_ci,
    "issues": issues,
    "pull-requests": pull_requests,
    "updates": updates,
    "activity": activity,
    "commits": commits,
    "releases": releases,
    "experiment": experiment,
    None: own_command,
}
