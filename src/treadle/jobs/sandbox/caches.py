"""Where the user's package managers keep their caches, as their variables and config files say.

The files are read here, since asking each tool would add seconds to a session's first command.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template

from msgspec import Struct

MAX_CONFIG_BYTES = 1_000_000
NPMRC = ("$npm_config_userconfig", "$NPM_CONFIG_USERCONFIG", "~/.npmrc")
PNPM_CONFIG = (*NPMRC, "$pnpm_config/rc", "$pnpm_config/config.yaml")
GO_CONFIG = ("$GOENV", "$native_config/go/env")


class CacheKind(Struct, frozen=True):
    # Those that say where it is, the strongest first. Setting them moves it.
    variables: tuple[str, ...]
    # Where it is otherwise: the first of these whose variables are set.
    defaults: tuple[str, ...]
    # The programs that use it, and the files of a project that uses those.
    programs: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    # A regular expression for its key in the user's config files, and in the project's.
    key: str = ""
    configs: tuple[str, ...] = ()
    project_configs: tuple[str, ...] = ()
    # A glob for something that every such cache has in it.
    sign: str = ""
    # A regular expression for the paths in it that never change once they are made.
    settled: str = "(?!)"
    # One for unpacked wheels. uv follows no link to a folder when it installs from them.
    wheels: str = "(?!)"
    # What in it is no cache: programs, and their settings.
    fixed: tuple[str, ...] = ()


GENERAL = CacheKind(("XDG_CACHE_HOME",), ("~/.cache",))
UV = CacheKind(
    ("UV_CACHE_DIR",),
    ("$xdg_cache/uv",),
    ("uv", "uvx"),
    ("uv.lock", "uv.toml"),
    key="cache-dir",
    configs=("$UV_CONFIG_FILE", "$xdg_config/uv/uv.toml", "/etc/uv/uv.toml"),
    project_configs=("uv.toml", "pyproject.toml"),
    sign="interpreter-v*",
    settled=r".*\.(whl|pack)",
    wheels=r"archive-v\d+/[^/]+",
)
PNPM = CacheKind(
    ("npm_config_store_dir", "pnpm_config_store_dir"),
    ("$PNPM_HOME/store", "$pnpm_data/store"),
    ("pnpm", "pnpx"),
    ("pnpm-lock.yaml", "pnpm-workspace.yaml"),
    key="store-dir|storeDir",
    configs=PNPM_CONFIG,
    project_configs=("pnpm-workspace.yaml", ".npmrc"),
    sign="v*/files",
    settled=r"v\d+/(files|index)/\w\w/[^/]+",
)
GO = (("go",), ("go.mod", "go.work"))
YARN = (("yarn",), ("yarn.lock",))
KINDS = (
    GENERAL,
    # Some tools never look at that variable.
    CacheKind((), GENERAL.defaults),
    UV,
    PNPM,
    # `uvx` takes a lock here.
    CacheKind(("UV_TOOL_DIR",), ("$xdg_data/uv/tools",), settled="[^.][^/]*", fixed=("[!.]*",)),
    CacheKind(
        ("PIP_CACHE_DIR",),
        ("$native_cache/pip",),
        ("pip", "pip3"),
        ("requirements.txt",),
        key="cache[-_]dir",
        configs=(
            "$PIP_CONFIG_FILE",
            "$VIRTUAL_ENV/pip.conf",
            "$native_config/pip/pip.conf",
            "$xdg_config/pip/pip.conf",
            "~/.pip/pip.conf",
            "/etc/pip.conf",
        ),
        settled=r".*/\w{56}(\.body)?|.*\.whl",
    ),
    CacheKind(
        ("POETRY_CACHE_DIR",),
        ("$native_cache/pypoetry",),
        ("poetry",),
        ("poetry.lock",),
        key="cache-dir",
        configs=("$POETRY_CONFIG_DIR/config.toml", "$native_config/pypoetry/config.toml"),
        settled=r"virtualenvs/[^/]+/lib/[^/]+/site-packages/[^/]+|.*\.(whl|gz)",
    ),
    CacheKind(
        ("PRE_COMMIT_HOME",),
        ("$xdg_cache/pre-commit",),
        ("pre-commit",),
        (".pre-commit-config.yaml",),
        settled="repo[^/]+/[^/]+",
    ),
    CacheKind(
        ("npm_config_cache",),
        ("~/.npm",),
        ("npm", "npx"),
        ("package.json",),
        key="cache",
        configs=NPMRC,
        project_configs=(".npmrc",),
        sign="_cacache",
        settled=r"_cacache/content-v\d+/\w+/\w\w/\w\w/\w+|_npx/\w+/node_modules|_logs/.+",
    ),
    CacheKind(
        ("npm_config_cache_dir", "pnpm_config_cache_dir"),
        ("$XDG_CACHE_HOME/pnpm", "$native_cache/pnpm"),
        PNPM.programs,
        PNPM.markers,
        key="cache-dir|cacheDir",
        configs=PNPM_CONFIG,
        project_configs=PNPM.project_configs,
        sign="*metadata*",
        settled=r"dlx/\w+/[^/]+|.*metadata.*\.json",
    ),
    CacheKind(
        ("YARN_CACHE_FOLDER",),
        ("$XDG_CACHE_HOME/yarn", "$yarn_cache"),
        *YARN,
        key="(?:--)?cache-folder",
        configs=("~/.yarnrc",),
        project_configs=(".yarnrc",),
        sign="v[0-9]",
        settled=r"v\d+/[^./][^/]*",
    ),
    CacheKind(
        ("YARN_GLOBAL_FOLDER",),
        ("$XDG_DATA_HOME/yarn/berry", "~/.yarn/berry"),
        *YARN,
        key="globalFolder",
        configs=("~/.yarnrc.yml",),
        project_configs=(".yarnrc.yml",),
        sign="cache/*.zip",
        settled=r"cache/.*\.zip",
    ),
    CacheKind(
        ("CARGO_HOME",),
        ("~/.cargo",),
        ("cargo",),
        ("Cargo.toml",),
        settled=r"registry/(src|cache)/[^/]+/[^/]+|git/checkouts/[^/]+/[^/]+|.*\.pack"
        "|bin|credentials.*",
        fixed=("bin", "config", "config.toml"),
    ),
    CacheKind(
        ("GOMODCACHE",),
        ("$go_path/pkg/mod",),
        *GO,
        key="GOMODCACHE",
        configs=GO_CONFIG,
        settled=r"(?!cache/).*@[^/]+|.*\.(zip|pack)",
    ),
    # The checksum database's last known state, which no variable of its own moves.
    CacheKind((), ("$go_path/pkg/sumdb",), *GO),
    CacheKind(
        ("GOCACHE",),
        ("$native_cache/go-build",),
        *GO,
        key="GOCACHE",
        configs=GO_CONFIG,
        settled=r"\w\w/\w+-d",
    ),
)


class Cache(Struct, frozen=True):
    kind: CacheKind
    # As its tool spells it, and resolved. It need not exist.
    spelt: Path
    path: Path
    # Whether a file of the project says so.
    by_project: bool

    def variables(self, folder: Path) -> dict[str, str]:
        """Returns the variables that send its tool to `folder`."""
        return dict.fromkeys(self.kind.variables, str(folder))


def find(env: Mapping[str, str], project: Sequence[Path]) -> list[Cache]:
    """Locates every cache. `project` has the folders whose configs count, the strongest first."""
    if not os.path.isabs(env.get("HOME", "")):
        return []
    known = _known_folders(env)
    caches: dict[Path, Cache] = {}
    for kind in KINDS:
        spelt = _locate(kind, known, project)
        if spelt and (path := Path(os.path.realpath(spelt))) not in caches:
            caches[path] = Cache(kind, spelt, path, spelt != _locate(kind, known, ()))
    return list(caches.values())


def wanted(kind: CacheKind, words: set[str]) -> bool:
    """Whether the command's words, or the names of the project's files, point to that cache."""
    return not words.isdisjoint((*kind.programs, *kind.markers))


def _locate(kind: CacheKind, known: Mapping[str, str], project: Sequence[Path]) -> Path | None:
    for name in kind.variables:
        # npm and pnpm take theirs in either case.
        if value := known.get(name) or known.get(name.upper()):
            return _expanded(value, known, *project[:1])
    for folder in project:
        for name in kind.project_configs:
            if path := _expanded(_setting(folder / name, kind.key), known, folder):
                # A command can write that file, and must not get a layer over any folder it likes.
                return path if any(path.glob(kind.sign)) or not has_entries(path) else None
    for config in filter(None, (_expanded(each, known) for each in kind.configs)):
        if value := _setting(config, kind.key):
            return _expanded(value, known, *project[:1])
    return next(filter(None, (_expanded(each, known) for each in kind.defaults)), None)


def _known_folders(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are set, and the folders that the table's paths begin with."""
    known = {name: value for name, value in env.items() if value}
    home, mac = known["HOME"], sys.platform == "darwin"

    def xdg(name: str, default: str) -> str:
        value = known.get(f"XDG_{name}_HOME", "")
        return value if os.path.isabs(value) else f"{home}/{default}"

    cache = known["xdg_cache"] = xdg("CACHE", ".cache")
    config = known["xdg_config"] = xdg("CONFIG", ".config")
    known["xdg_data"] = xdg("DATA", ".local/share")
    known["native_cache"] = f"{home}/Library/Caches" if mac else cache
    known["native_config"] = f"{home}/Library/Application Support" if mac else config
    is_root = not mac and os.getuid() == 0 and "FAKEROOTKEY" not in known
    yarn = "/usr/local/share/.cache" if is_root else cache
    known["yarn_cache"] = f"{home}/Library/Caches/Yarn" if mac else f"{yarn}/yarn"
    known["pnpm_data"] = xdg("DATA", "Library" if mac else ".local/share") + "/pnpm"
    known["pnpm_config"] = xdg("CONFIG", "Library/Preferences" if mac else ".config") + "/pnpm"
    configs = filter(None, (_expanded(each, known) for each in GO_CONFIG))
    go_path = known.get("GOPATH") or _setting(next(configs), "GOPATH") or f"{home}/go"
    known["go_path"] = go_path.split(os.pathsep)[0]
    return known


def _expanded(text: str, known: Mapping[str, str], base: Path = Path()) -> Path | None:
    """Expands a path. None if it is empty, needs an unset variable, or is not absolute."""
    with suppress(KeyError, ValueError):
        path = base / Template(re.sub("^~(?=/|$)", "$HOME", text)).substitute(known)
        if text and path.is_absolute() and "\0" not in text:
            return Path(os.path.normpath(path))
    return None


def _setting(config: Path, key: str) -> str:
    """Reads the key's last value, whose line has one shape in INI, TOML, YAML and .yarnrc."""
    line = rf"""^[ \t]*"?(?:{key})"?[ \t]*[=: ][ \t]*(?:"(.*?)"|'(.*?)'|(.*?))\s*?(?:\s[#;].*)?$"""
    text = "\n".join(_lines(config))
    return "".join((re.findall(line, text, re.MULTILINE) or [()])[-1])


def _lines(config: Path) -> Iterator[str]:
    """Yields a config's lines. Of a `pyproject.toml`, only uv's count."""
    if not os.path.isfile(config):
        return
    with suppress(OSError), config.open(encoding="utf-8-sig", errors="replace") as file:
        counts = whole = config.name != "pyproject.toml"
        for line in file.read(MAX_CONFIG_BYTES).splitlines():
            if line.startswith("["):
                counts = whole or line.startswith("[tool.uv]")
            elif counts:
                yield line


def has_entries(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False
