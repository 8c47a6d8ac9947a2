"""The programs that a check's command may name, and where each keeps what it runs."""

from typing import NamedTuple


class TaskRunner(NamedTuple):
    # In the order in which it looks. After a # comes the only table of the file that counts.
    files: tuple[str, ...]
    # The options that name another file, and another folder.
    file_options: str = ""
    folder_options: str = ""
    # Whether it also looks in the folders above.
    climbs: bool = True


MAKE = TaskRunner(
    ("GNUmakefile", "makefile", "Makefile"), "-f --file --makefile", "-C --directory", climbs=False
)
JUST = TaskRunner(("justfile", "Justfile", ".justfile", "JUSTFILE"), "-f --justfile")
NPM = TaskRunner(("package.json#scripts",), "", "--prefix -C --dir --cwd")
_SCRIPT_RUNNERS = ("npm", "pnpm", "yarn", "bun", "npm-run-all", "run-s", "run-p")
_TASKFILES = [f"{n}askfile{d}.{e}" for n in "Tt" for d in ("", ".dist") for e in ("yml", "yaml")]

TASK_RUNNERS = {
    **dict.fromkeys(("make", "gmake"), MAKE),
    "just": JUST,
    **dict.fromkeys(_SCRIPT_RUNNERS, NPM),
    **dict.fromkeys(("turbo", "lerna"), NPM._replace(files=(*NPM.files, "turbo.json"))),
    "tox": TaskRunner(
        (
            "tox.ini",
            "tox.toml",
            "setup.cfg#tox:tox",
            "setup.cfg#testenv",
            "pyproject.toml#tool.tox",
        ),
        "-c --conf",
    ),
    "nox": TaskRunner(("noxfile.py",), "-f --noxfile", climbs=False),
    **dict.fromkeys(("invoke", "inv"), TaskRunner(("tasks.py",))),
    "poe": TaskRunner(("pyproject.toml#tool.poe", "poe_tasks.toml"), "", "-C --directory"),
    "pdm": TaskRunner(("pyproject.toml#tool.pdm.scripts",)),
    "hatch": TaskRunner(("hatch.toml#envs", "pyproject.toml#tool.hatch.envs")),
    "pipenv": TaskRunner(("Pipfile#scripts",)),
    "pixi": TaskRunner(("pixi.toml#tasks", "pyproject.toml#tool.pixi.tasks")),
    "pre-commit": TaskRunner((".pre-commit-config.yaml",), "-c --config"),
    "task": TaskRunner(tuple(_TASKFILES), "-t --taskfile", "-d --dir"),
    "mise": TaskRunner(("mise.toml#tasks", ".mise.toml#tasks")),
    "rake": TaskRunner(("rakefile", "Rakefile", "rakefile.rb", "Rakefile.rb"), "-f --rakefile"),
    "deno": TaskRunner(("deno.json#tasks",)),
    "composer": TaskRunner(("composer.json#scripts",), "", "-d --working-dir"),
    # A target's `runner` stands in for every test.
    "cargo": TaskRunner((".cargo/config.toml#alias", ".cargo/config.toml#target")),
}

# These also go by the settings in each folder up to the project's root, which can name the shell
# that runs a script, or a program that takes the package manager's place.
NODE_MANAGERS = {"npx", "pnpx", "bunx", "turbo", "lerna", *_SCRIPT_RUNNERS}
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
