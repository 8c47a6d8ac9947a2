"""Prints the end of docs/commands.md, from the operations that each front end's code names."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache
from inspect import unwrap
from pathlib import Path

import click

import treadle
from treadle.cli import main
from treadle.server.application import ROUTES
from treadle.slash import COMMANDS

HEAD = """
## What each front end offers

Every front end calls the same operations, so a session that began in one can continue in any other.
In this table, the terminal UI, editors and the web page offer an operation if they have a
[slash command](terminal.md#slash-commands) or a control for it. `TEXT` is an ordinary message typed
in one of them. In a route, `…` stands for `/api/sessions/ID`.
"""
# Each is known by its function, counted from the package `treadle`.
OPERATIONS = {
    "Start a run": "sessions.start.begin",
    "Resume a run": "sessions.resume.resume",
    "Send a message": "sessions.steer.send",
    "Take a message back": "sessions.steer.withdraw",
    "Answer a question": "sessions.steer.answer",
    "Stop a run": "sessions.steer.stop",
    "Ask a side question": "sessions.consult.consult",
    "Change a run's settings": "sessions.change.adjust",
    "List jobs": "sessions.queries.list_jobs",
    "Compact": "sessions.compact.compact",
    "Diff": "undo.operations.diff",
    "Show the work's state": "work.state.describe_work",
    "Discard": "work.discard.discard",
    "Compare attempts": "client.attempts.find_attempts",
    "Choose another attempt": "attempts.operations.adopt_attempt",
    "Undo": "undo.operations.undo",
    "Merge": "work.merging.merge.merge",
    "Hand back": "work.merging.hand_back.hand_back",
    "Review": "review.operations.start",
    "Start an evaluation": "evals.start.begin",
    "Show an evaluation": "evals.operations.describe_evaluation",
    "Open a pull request": "pull_requests.publish.publish",
    "Fork": "sessions.fork.fork",
    "Name a session": "sessions.change.rename",
    "Export": "export.exporter.export",
    "Delete": "cleanup.delete.delete",
    "Start a team": "teams.operations.start",
    "Show a team's plan": "teams.operations.describe_task",
    "Pause a team": "teams.operations.pause",
    "Show a step's verdicts": "teams.steps.describe_step",
    "Retry or skip a step": "teams.steps.decide",
    "Post to a team's room": "teams.room.post_as_user",
    "Add a loop": "loops.operations.add",
    "Claim a finding": "inbox.items.claim",
    "Accept a lesson": "inbox.items.accept",
    "Show the report": "inbox.report.report",
}
# These only pass a call on, so whoever names one names what it names.
RELAYS = (
    *("client.", "daemon.supervisor.Supervisor.start", "daemon.supervisor.Supervisor.resume"),
    *("sessions.start.start", "sessions.resume.resume_if_unheld", "inbox.items.answer"),
)
# How the code spells an object of each class whose methods are operations.
RECEIVERS = {
    "client.session.Session": re.compile(r"(\b[Ss]ession\(.*\)|handle\(\)|^session|\._session)$"),
    "daemon.supervisor.Supervisor": re.compile(r"\bsupervisor$"),
}
INTERACTIVE = {"Terminal UI": "tui", "Editors": "acp", "Page": "server/web", "Chat bots": "bots"}
SOURCE = Path(treadle.__file__).parent

Entries = dict[str, str]


@cache
def mentions(module: str) -> dict[str, set[str]]:
    """Gives each function and method of a module with the full names that its code mentions."""
    path = SOURCE / f"{module.replace('.', '/')}.py"
    tree = ast.parse(path.read_text() if path.exists() else "")
    functions = {
        ".".join([module, *[owner.name] * (owner is not node), node.name]): node
        for owner in tree.body
        for node in (owner.body if isinstance(owner, ast.ClassDef) else [owner])
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    known = {name.removeprefix(f"{module}."): name for name in functions}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for each in node.names:
                full = f"{node.module}.{each.name}".removeprefix("treadle.")
                known[each.asname or each.name] = full
    return {name: set(_names_in(node, known)) for name, node in functions.items()}


def _names_in(function: ast.AST, known: dict[str, str]) -> Iterator[str]:
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id in known:
            yield known[node.id]
        elif isinstance(node, ast.Attribute):
            receiver = ast.unparse(node.value)
            owners = [name for name, spelling in RECEIVERS.items() if spelling.search(receiver)]
            if receiver in known:
                owners.append(known[receiver])
            yield from (f"{owner}.{node.attr}" for owner in owners)


def _module_of(name: str) -> str:
    return re.sub(r"(\.[A-Z]\w*)?\.\w+$", "", name)


@cache
def reached(start: str) -> set[str]:
    """Gives all that a function names: itself, through its own module, or through a relay."""
    found, waiting = set[str](), [start]
    while waiting:
        name = waiting.pop()
        new = mentions(_module_of(name)).get(name, set()) - found
        found |= new
        waiting += [n for n in new if n.startswith(RELAYS) or _module_of(n) == _module_of(start)]
    return found


def offering(entries: Entries, operation: str) -> list[str]:
    return [label for label, name in entries.items() if operation in reached(name)]


def _name_of(function: Callable[..., object]) -> str:
    function = unwrap(function)
    return f"{function.__module__}.{function.__qualname__}".removeprefix("treadle.")


def commands(command: click.Command, label: str) -> Entries:
    entries = {label: _name_of(command.callback)} if command.callback else {}
    for name, below in getattr(command, "commands", {}).items():
        entries |= commands(below, f"{label} {name}")
    return entries


def entry_points() -> dict[str, Entries]:
    context, command_line = click.Context(main.treadle), Entries()
    for name in main.COMMANDS:
        command_line |= commands(main.treadle.get_command(context, name), name)
    # It answers and stops only a trial of its own.
    del command_line["init"]
    slash = {f"/{name}": f"slash.{each.handler}" for name, each in COMMANDS.items()}
    return {
        "Command line": command_line,
        "Slash command": {"TEXT": "slash.dispatch.say", **slash},
        "HTTP API": {
            f"{route.method} {route.path}": _name_of(route.handler)
            for route in ROUTES
            if route.documented
        },
        "Library": {
            f"{kind.__name__}.{name}": _name_of(method)
            for kind in (treadle.Runner, treadle.Session)
            for name, method in vars(kind).items()
            if not name.startswith("_")
        },
    }


def offered_in(folder: str, entries: dict[str, Entries]) -> set[str]:
    """Gives all that a front end's code names, with its slash commands and its forms' routes."""
    files = [path.relative_to(SOURCE).with_suffix("") for path in (SOURCE / folder).glob("*.py")]
    starts = [name for path in files for name in mentions(".".join(path.parts))]
    if any("slash.submit" in reached(name) for name in starts):
        starts += entries["Slash command"].values()
    forms = "".join(path.read_text() for path in (SOURCE / folder).glob("templates/*.html"))
    for label, name in entries["HTTP API"].items():
        method, path = label.split()
        if method == "POST" and re.search(re.sub(r"{\w+}", '[^/"]+', f'"{path}"'), forms):
            starts.append(name)
    return {each for name in starts for each in reached(name)}


def _shown(label: str) -> str:
    return f"`{label.replace('/api/sessions/{id}', '…').replace('{id}', 'ID')}`"


def page() -> str:
    entries = entry_points()
    interactive = [offered_in(folder, entries) for folder in INTERACTIVE.values()]
    head = ["Operation", *entries, *INTERACTIVE]
    rows = [head, ["---"] * len(head)]
    for title, operation in OPERATIONS.items():
        named = [", ".join(map(_shown, offering(each, operation))) for each in entries.values()]
        if not any(named):
            raise LookupError(f"nothing offers {operation}. Has it been renamed?")
        rows.append([title, *named, *("yes" * (operation in each) for each in interactive)])
    return "\n".join([HEAD, *(f"| {' | '.join(row)} |" for row in rows), ""])


if __name__ == "__main__":
    print(page(), end="")
