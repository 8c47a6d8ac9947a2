"""The programs that a check's command may name, and where each keeps what it runs."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class TaskTool(NamedTuple):
    # In the order in which it looks. After a # comes the only table of the file that counts.
    files: tuple[str, ...]
    # The options that name another file, and another folder.
    file_options: str = ""
    folder_options: str = ""
    # Whether it also looks in the folders above.
    climbs: bool = True


MAKE = TaskTool(
    ("GNUmakefile", "makefile", "Makefile"), "-f --file --makefile", "-C --directory", climbs=False
)
JUST = TaskTool(("justfile", "Justfile", ".justfile", "JUSTFILE"), "-f --justfile")
NPM = TaskTool(("package.json#scripts",), "", "--prefix -C --dir --cwd")
_SCRIPT_TOOLS = ("npm", "pnpm", "yarn", "bun", "npm-run-all", "run-s", "run-p")
_TOX_TABLES = ("setup.cfg#tox:tox", "setup.cfg#testenv", "pyproject.toml#tool.tox")
_TASKFILES = [f"{n}askfile{d}.{e}" for n in "Tt" for d in ("", ".dist") for e in ("yml", "yaml")]

TASK_TOOLS = {
    **dict.fromkeys(("make", "gmake"), MAKE),
    "just": JUST,
    **dict.fromkeys(_SCRIPT_TOOLS, NPM),
    **dict.fromkeys(("turbo", "lerna"), NPM._replace(files=(*NPM.files, "turbo.json"))),
    "tox": TaskTool(("tox.ini", "tox.toml", *_TOX_TABLES), "-c --conf"),
    "nox": TaskTool(("noxfile.py",), "-f --noxfile", climbs=False),
    **dict.fromkeys(("invoke", "inv"), TaskTool(("tasks.py",))),
    "poe": TaskTool(("pyproject.toml#tool.poe", "poe_tasks.toml"), "", "-C --directory"),
    "pdm": TaskTool(("pyproject.toml#tool.pdm.scripts",)),
    "hatch": TaskTool(("hatch.toml#envs", "pyproject.toml#tool.hatch.envs")),
    "pipenv": TaskTool(("Pipfile#scripts",)),
    "pixi": TaskTool(("pixi.toml#tasks", "pyproject.toml#tool.pixi.tasks")),
    "pre-commit": TaskTool((".pre-commit-config.yaml",), "-c --config"),
    "task": TaskTool(tuple(_TASKFILES), "-t --taskfile", "-d --dir"),
    "mise": TaskTool(("mise.toml#tasks", ".mise.toml#tasks")),
    "rake": TaskTool(("rakefile", "Rakefile", "rakefile.rb", "Rakefile.rb"), "-f --rakefile"),
    "deno": TaskTool(("deno.json#tasks",)),
    "composer": TaskTool(("composer.json#scripts",), "", "-d --working-dir"),
    # A target's `runner` stands in for every test.
    "cargo": TaskTool((".cargo/config.toml#alias", ".cargo/config.toml#target")),
}

# These also go by the settings in each folder up to the project's root, which can name the shell
# that runs a script, or a program that stands in for the package manager.
NODE_MANAGERS = {"npx", "pnpx", "bunx", "turbo", "lerna", *_SCRIPT_TOOLS}
NOT_INSTALLING = "*"
NODE_SETTINGS = (
    *(f"{name}#{NOT_INSTALLING}" for name in (".npmrc", ".yarnrc", ".yarnrc.yml")),
    f"pnpm-workspace.yaml#{NOT_INSTALLING}",
    *(".pnpmfile.cjs", ".env.yarn"),
    *(f"bunfig.toml#{table}" for table in ("run", "test", "preload")),
)

# The programs that run another in some environment, with the subcommands by which they do.
LAUNCHERS = {
    **dict.fromkeys(("uv", "poetry", "pdm", "pipenv", "hatch", "rye", "pixi"), ("run",)),
    **dict.fromkeys(("conda", "mamba", "micromamba", "pipx", "coverage", "deno"), ("run",)),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bundle", "mise"), ("exec",)),
    **dict.fromkeys(("npx", "bunx", "uvx", "xvfb-run", "cross-env", "corepack", "c8", "nyc"), ()),
}
LAUNCHER_FOLDER_OPTIONS = "--directory -C --chdir --dir --cwd"
LAUNCHER_VALUE_OPTIONS = (
    f"{LAUNCHER_FOLDER_OPTIONS} --project --with --with-requirements --with-editable --from "
    "--group --only-group --extra --package -p --python --env-file -n --name -e --environment "
    "--prefix --source --rcfile --filter -w --workspace"
)


_ASSIGNMENT = re.compile(r"(?:export\s+|override\s+)?([\w.-]+)\s*(?::{1,3}|[?+!])?=\s*(.*)")
_INCLUDE = re.compile(r"(?:-?include|sinclude|import\??)\s+(.*)")
_RULE = re.compile(r"([^:#]+)::?(?![:=])([^;#]*)(?:;(.*))?")
_REFERENCE = re.compile(r"\$[({]([\w.-]+)[)}]|\{\{\s*([\w-]+)\s*\}\}")
_WILDCARD = re.compile(r"\$\(wildcard ([^()]*)\)")
MAX_EXPANSIONS = 5
MAX_LINE_CHARS = 10_000


class Makefile:
    """Reads enough of a Makefile or a justfile to tell what it includes and a target runs."""

    def __init__(self) -> None:
        self._variables = {"MAKE": "make", "CURDIR": "."}
        # Each target's prerequisites and commands, the default target first.
        self._rules: dict[str, tuple[list[str], list[str]]] = {}

    def read(self, text: str) -> Iterator[str]:
        """Yields each name or glob that the text includes, for the caller to read at that point."""
        targets: list[str] = []
        for line in text.replace("\\\n", " ").splitlines():
            bare, commands = line.partition("#")[0].strip(), []
            if line.startswith("\t") or (line.startswith(" ") and targets):
                commands = [line]
            elif found := _ASSIGNMENT.fullmatch(bare):
                self._variables[found[1]], targets = found[2].strip("'\""), []
            elif found := _INCLUDE.fullmatch(bare):
                names = _WILDCARD.sub(r"\1", self._expanded(found[1]))
                # What a function or an unknown variable gives cannot be told.
                names = re.sub(r"\S*\$\(.*\)\S*|\S*\$\S*", "", names)
                yield from (name.strip("'\"") for name in names.split())
            elif found := _RULE.match(line):
                targets, commands = self._expanded(found[1]).lstrip("@").split(), [found[3] or ""]
                for target in targets:
                    needs, _ = self._rules.setdefault(target, ([], []))
                    needs += self._expanded(found[2]).split()
            for target in targets:
                self._rules[target][1].extend(filter(None, commands))

    def makes(self, name: str) -> bool:
        return any(self._rules.get(name, ([], []))[1])

    def commands(self, wanted: Iterable[str]) -> Iterator[str]:
        """Yields the commands of the targets named, or of the default, and of what they need."""
        pending = [name for name in wanted if name in self._rules]
        pending = pending or [name for name in self._rules if not name.startswith(".")][:1]
        seen = set()
        while pending:
            if (target := pending.pop()) in self._rules and target not in seen:
                seen.add(target)
                needs, lines = self._rules[target]
                pending += needs
                for line in lines:
                    yield self._expanded(line).lstrip(" \t@+-").replace("$$", "$")

    def _expanded(self, text: str) -> str:
        for _ in range(MAX_EXPANSIONS):
            text = _REFERENCE.sub(lambda m: self._variables.get(m[1] or m[2], m[0]), text)
            text = text[:MAX_LINE_CHARS]
        return text
