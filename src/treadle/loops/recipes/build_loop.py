"""Makes a recipe's loop. Its level becomes a grant here, whatever the recipe's options ask for."""

import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.grant import common
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.loops.definition import RECIPE_MODULE, Loop
from treadle.loops.recipes.origin import origin_of
from treadle.loops.recipes.plan import NO_WORK, WITHHELD, Level, RecipePlan
from treadle.workspace.git import Git, checkout_of

# Where gh and git keep credentials: a variable, what stands in for it, and the paths under that.
CREDENTIALS = (
    ("HOME", "~", (".ssh", ".git-credentials", ".git-credential-cache", ".netrc")),
    ("GH_CONFIG_DIR", "~/.config/gh", (".",)),
    ("XDG_CONFIG_HOME", "~/.config", ("gh", "git/credentials", "hub", "glab-cli")),
    ("XDG_CACHE_HOME", "~/.cache", ("gh", "git/credential")),
    ("XDG_DATA_HOME", "~/.local/share", ("keyrings",)),
)
# Other tools, such as those of MCP servers, work outside the sandbox.
READING = ("read", "grep", "find", "ls", "bash", "job", "todo")
TOOLS = {"report": READING, "propose": (*READING, "write", "edit")}
MEANINGS = {
    "report": "The model reads and reports, with no writing, no network and no forge credentials.",
    "propose": "The model edits a worktree, with no network and no forge credentials. "
    "A fixed command pushes the change and opens a pull request.",
    "act": "The model works in a worktree with your credentials and the network, and with no "
    "sandbox unless you choose a mode. A fixed command opens a pull request for what it leaves.",
}
_SECRET_IN_CONFIG = re.compile(r"https?://([^/\s@]*:[^/\s@]+|[^/\s@]{30,})@|\.extraheader\n")


def build(loop: Loop, plan: RecipePlan, env: Mapping[str, str]) -> Loop:
    options: dict[str, Any] = {"mode": "full"} | loop.options | {"worktree": plan.level != "report"}
    if plan.source == "experiment" and plan.level != "report":
        plan.sign()
        options["until"] = [*_listed(options.get("until")), _command("compare", plan)]
    # Neither command starts in the worktree, where the model has written.
    enter = f"cd {shlex.quote(loop.cwd)} &&"
    map_status = f"case $? in 0) ;; {NO_WORK}) exit 1;; *) exit 126;; esac"
    text = Path(__file__).with_name("levels").joinpath(f"{plan.level}.md").read_text()
    settings = "\n".join(f"The setting {name} is: {value}" for name, value in plan.settings.items())
    loop = replace(
        loop,
        prompt="\n\n".join(filter(None, (loop.prompt, settings, text.strip()))),
        when=f"{enter} {_command('fetch', plan)}; {map_status}",
        afterwards=f"{enter} {_command('finish', plan)}",
        start=plan.start,
        options=options,
    )
    if plan.level == "act":
        return loop
    tools = common(options.get("tools") or None, TOOLS[plan.level])
    options |= {"mode": "read-only" if plan.level == "report" else "auto", "plan": False}
    # No list of tools binds a manager's.
    options |= {"tools": tools, "manager": False}
    return replace(
        loop, options=options, offline=True, withheld=WITHHELD, deny=credential_denials(env)
    )


def keeps_level(loop: Loop) -> bool:
    """Whether a recipe's loop is still bound as its level says. An edit can loosen it."""
    if (level := loop.labels.get("level")) not in TOOLS:
        return True
    modes = ("read-only",) if level == "report" else ("read-only", "ask", "auto")
    tools = loop.options.get("tools")
    has_other_tools = tools is None or not set(tools) <= set(TOOLS[level])
    return loop.offline and loop.options.get("mode") in modes and not has_other_tools


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else [*(value or ())]


def _command(name: str, plan: RecipePlan) -> str:
    # -P keeps the working directory's files from being imported.
    argv = (sys.executable, "-P", "-m", RECIPE_MODULE, name)
    return shlex.join([*argv, msgspec.json.encode(plan).decode()])


def credential_denials(env: Mapping[str, str]) -> tuple[str, ...]:
    """Returns rules that deny the forge's credential files.

    They cover both the usual paths and today's, since the daemon's variables are not these.
    """
    paths = (
        Path(folder, name)
        for variable, usual, names in CREDENTIALS
        for folder in (usual, env.get(variable) or usual)
        for name in names
    )
    home = Path.home()
    short = (Path("~", path.relative_to(home)) if home in path.parents else path for path in paths)
    return tuple(dict.fromkeys(f"read({path})" for path in short))


def check_repository(cwd: Path, level: Level) -> None:
    """Refuses a directory where the recipe could not work, or where its level would not hold."""
    if not checkout_of(cwd):
        raise UsageError(f"a recipe needs a git repository, and {cwd} is in none", "Use -C.")
    config = Git(cwd).fields("config", "-z", "--list")
    if not any(entry.startswith("remote.origin.url\n") for entry in config):
        raise UsageError(f"{cwd} has no remote named origin", "Add one with `git remote add`.")
    origin_of(Git(cwd))
    if level == "act":
        return
    if any(map(_SECRET_IN_CONFIG.search, config)):
        hint = "Take it out, and sign in with `gh auth login` and `gh auth setup-git`."
        raise UsageError("git's config holds a credential, which the run could read", hint)
    if isinstance(found := detect(), Missing):
        raise UsageError(f"the level {level} requires a sandbox, and {found}")
