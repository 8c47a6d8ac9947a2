"""The package managers' own settings: where they lie, and what they are without their tokens."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from treadle.core.regex import lazy_compile
from treadle.util.files import Resolver, digest, under

MAX_FILE_BYTES = 1 << 20
# A project's, which git often ignores for the token in them.
PROJECT_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "uv.toml", ".cargo/config.toml"),
    *("pip.conf", ".venv/pip.conf"),
)
# How many of a project's folders are searched for them, the shallowest first.
MAX_FOLDERS = 5000
UNSEARCHED = frozenset({".git", "node_modules", "__pycache__"})
# Each is under the folder that the variable names, or under the home's fallback.
USER_FILES = (
    ("HOME", "", ".npmrc .yarnrc .yarnrc.yml .bunfig.toml .pypirc .netrc .pip/pip.conf"),
    ("HOME", "", ".gem/credentials .bundle/config Library/Preferences/pnpm/rc"),
    ("XDG_CONFIG_HOME", ".config", "pip/pip.conf uv/uv.toml pnpm/rc pnpm/auth.ini go/env"),
    ("XDG_CONFIG_HOME", ".config", "pypoetry/auth.toml pdm/config.toml hatch/config.toml"),
    ("XDG_DATA_HOME", ".local/share", "uv/credentials/credentials.toml gem/credentials"),
    ("CARGO_HOME", ".cargo", "config config.toml credentials credentials.toml"),
    ("HOME", "", ".m2/settings.xml .m2/settings-security.xml .ivy2/.credentials .sbt/.credentials"),
    ("HOME", "", ".nuget/NuGet/NuGet.Config .composer/auth.json .condarc .vsce"),
    ("XDG_CONFIG_HOME", ".config", "composer/auth.json dart/pub-credentials.json"),
    ("GRADLE_USER_HOME", ".gradle", "gradle.properties"),
)
MACOS_FOLDER = "Library/Application Support"
MACOS_FILES = ("pip/pip.conf", "pypoetry/auth.toml", "go/env")
SYSTEM_FILES = (
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml"),
    *("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"),
)
FILE_VARIABLES = lazy_compile(
    r"npm_config_(user|global)config|(pip|uv)_config_file|netrc|goenv", re.IGNORECASE
)
# These hold nothing but credentials.
ALL_SECRET = lazy_compile(r"\.?credentials(\.toml)?|auth\.(toml|ini)|.*netrc")
ALL_SECRET_JSON = ("auth.json", "pub-credentials.json", ".vsce")

_TOOLS = "npm|pnpm|yarn|bun|corepack|pip|uv|twine|pypi|poetry|pdm|hatch|flit|maturin|cargo|crates"
_SETTING = lazy_compile(rf"({_TOOLS}|bundle)_.*|go(proxy|sumdb)", re.IGNORECASE)
_SECRET_WORD = r"token|passw(?:or)?d|auth|auth_?ident|api_?key|secret|otp"
_SECRET_VARIABLE = lazy_compile(
    rf"(?!.*always.auth)((test_?)?({_TOOLS}|node_auth|gem_host|rubygems)_(.*_)?(auth)?"
    rf"({_SECRET_WORD})"
    r"|poetry_pypi_token_.*|bundle_.+__(com|org|net|io|dev))",
    re.IGNORECASE,
)
# The key comes first in its line, and its value may go on in lines that are indented further.
_SECRET_LINE = lazy_compile(
    rf"""^(?P<indent>[ \t]*)[#;]?[ \t]*(?!always-auth|npmAlwaysAuth)
    (?:["']?(?:[^\s="']*(?:{_SECRET_WORD})|BUNDLE_\w+__(?:COM|ORG|NET|IO|DEV)|key)["']?)
    (?:[ \t]*[=:]|[ \t]+["']).*\n?(?:(?P=indent)[ \t]+[^\s=:]+[ \t\r]*$\n?)*""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_SECRET_FIELD = lazy_compile(r"""([{,]\s*(?:token|password)\s*=\s*)(["'])(?!\$).*?\2""")
# Maven's and NuGet's settings are XML.
_SECRET_ELEMENT = lazy_compile(
    r"(<(?:password|passphrase|master|[\w.]+\.(?:password|passphrase|token))>"
    r"|<name>[\w-]*(?:token|authorization)</name>\s*<value>)(?!\s*\$\{)[^<]+"
    r'|(key="(?:\w*password|https?://[^"]*)"\s+value=")(?!%)[^"]+',
    re.IGNORECASE,
)
_GRADLE_KEY = lazy_compile(r"(?im)^[ \t]*[\w.]*(?:key|pass)[ \t]*[=:](?:.*\\\r?\n)*.*\n?")
# The variables of these are read only to install from a registry, or to publish to one.
_FOR_REGISTRY = lazy_compile(
    r"(?i)(maven|mvn|org_gradle|gradle|ossrh|sonatype|nuget|hex|composer|vsce|ovsx|conan|jsr|"
    r"cocoapods)_.*"
)
_LOGIN = lazy_compile(r"""(?<=://)[^/\s"']+@""")
_REFERENCE = lazy_compile(r"\$\{?(\w+)")
_MAVEN_REFERENCE = lazy_compile(r"\$\{env\.(\w+)")
_PROXY = lazy_compile(r"""^\s*(?:https?-?)?proxy\s*[=: ]\s*["']?(http://[^\s"']+)""", re.I | re.M)
_LOOPBACK = lazy_compile(r"//(\S*@)?(localhost|127\.0\.0\.1|\[::1\])", re.IGNORECASE)
# How each tool says that a registry wants a token.
_UNAUTHORIZED = lazy_compile(
    r"^npm (error|ERR!) code (E401|ENEEDAUTH)|ERR_PNPM_FETCH_401|YN0041|^error .*401 Unauthorized"
    r"|^User for \S+:|^WARNING: 401 Error|lack of valid authentication credentials"
    r"|HTTP status client error \(401 Unauthorized\)|^\s*(error: )?no token found",
    re.MULTILINE,
)
# Some registries, and Yarn 1, say no more than this of a private package.
_NOT_FOUND = lazy_compile(
    r"^npm (error|ERR!) code E404|ERR_PNPM_FETCH_404|YN0035|^error .*Couldn't find package",
    re.MULTILINE,
)


class PackageSettings:
    """The user's files and variables, as they are now."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.files = read(user_files(env))
        self._variables = {name: value for name, value in env.items() if _SETTING.fullmatch(name)}
        self._path = [env.get("PATH"), env.get("HOME")]

    def digest(self, *more: str) -> str:
        """Returns a hash that changes when the tools might name other indexes."""
        return digest(ascii([self.files, sorted(self._variables.items()), self._path, more]))

    def mention_localhost(self) -> bool:
        values = (value for name, value in self._variables.items() if not _is_proxy(name))
        texts = (*self.files.values(), *values)
        return any(_LOOPBACK.search(_PROXY.sub("", text)) for text in texts)

    def proxy(self, untrusted: tuple[Path, ...]) -> str | None:
        """Finds a proxy that the tools are set to use, which they would prefer to HTTPS_PROXY."""
        texts = [f"proxy={value}" for name, value in self._variables.items() if _is_proxy(name)]
        texts += [text for path, text in self.files.items() if not under(path, untrusted)]
        return next((found[1] for text in texts if (found := _PROXY.search(text))), None)


def read(paths: Iterable[Path | str]) -> dict[Path, str]:
    """Reads the files that exist, by resolved path. Each byte survives being written back."""
    texts, resolve = {}, Resolver()
    for path in paths:
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    texts[resolve.one(path)] = os.fsdecode(file.read(MAX_FILE_BYTES))
    return texts


def project_files(top: Path) -> list[str]:
    """Finds the settings of a project and its parts. An environment is searched only at its top."""
    found: list[str] = []
    pending, left = deque([str(top)]), MAX_FOLDERS
    while pending and (left := left - 1) >= 0:
        with suppress(OSError), os.scandir(folder := pending.popleft()) as listing:
            entries = {entry.name: entry for entry in listing}
            found += [f"{folder}/{n}" for n in PROJECT_FILES if n.partition("/")[0] in entries]
            if "pyvenv.cfg" not in entries and "conda-meta" not in entries:
                inner = (entry for name, entry in entries.items() if name not in UNSEARCHED)
                pending += [entry.path for entry in inner if entry.is_dir(follow_symlinks=False)]
    return list(filter(os.path.isfile, found))


def environment_files(env: Mapping[str, str]) -> list[str]:
    """Lists the files that `pip config --site` writes."""
    return [f"{env[name]}/pip.conf" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]


def holds_a_token(path: Path) -> bool:
    """Whether it is one of a project's settings, with a token in it."""
    named = [path] if str(path).endswith(PROJECT_FILES) else []
    return any(without_tokens(path.name, text) != text for text in read(named).values())


def without_tokens(name: str, text: str) -> str:
    """Removes the tokens from a file. A line that only names a variable stays."""
    if ALL_SECRET.fullmatch(name):
        return ""
    if name in ALL_SECRET_JSON:
        return "{}"
    if name.lower().endswith((".xml", "nuget.config")):
        return _SECRET_ELEMENT.sub(r"\1\2", _LOGIN.sub("", text))
    if name == "gradle.properties":
        text = _GRADLE_KEY.sub("", text)
    bom = "\ufeff" * text.startswith("\ufeff")

    def kept(found: re.Match[str]) -> str:
        return found[0] if re.search(r"\$\{\w+[^}]*\}\W*$", found[0]) else ""

    text = _SECRET_FIELD.sub(r"\1\2\2", _LOGIN.sub("", text.removeprefix(bom)))
    return bom + _SECRET_LINE.sub(kept, text)


def variables_without_tokens(env: Mapping[str, str], texts: Iterable[str]) -> dict[str, str]:
    """Removes the tokens. A variable that a file names is emptied, or Yarn and pnpm give up."""
    lines = (each[0] for text in texts for r in (_SECRET_LINE, _LOGIN) for each in r.finditer(text))
    named = {name for line in lines for name in _REFERENCE.findall(line)}
    return {
        name: "" if name in named else _LOGIN.sub("", value) if _SETTING.fullmatch(name) else value
        for name, value in env.items()
        if name in named or not _SECRET_VARIABLE.fullmatch(name)
    }


def token_variables(env: Mapping[str, str], texts: Collection[str]) -> set[str]:
    """Names the variables that a command needs if it is to have the tokens."""
    kept = variables_without_tokens(env, texts)
    named = {name for text in texts for name in _MAVEN_REFERENCE.findall(text)}
    return named | {n for n in env if kept.get(n) != env[n] or _FOR_REGISTRY.fullmatch(n)}


def wants_a_token(output: str) -> bool:
    return bool(_UNAUTHORIZED.search(output))


def may_want_a_token(output: str) -> bool:
    return bool(_NOT_FOUND.search(output))


def _is_proxy(name: str) -> bool:
    return bool(re.fullmatch(r"(npm_config|pip|cargo|yarn)_(https?_)?proxy", name.lower()))


def user_files(env: Mapping[str, str]) -> Iterator[str]:
    home = env.get("HOME") or os.path.expanduser("~")
    for variable, fallback, names in USER_FILES:
        folders = filter(None, (env.get(variable), f"{home}/{fallback}"))
        for folder in dict.fromkeys(each.removesuffix("/") for each in folders):
            yield from (f"{folder}/{name}" for name in names.split())
    yield from (f"{home}/{MACOS_FOLDER}/{name}" for name in MACOS_FILES)
    yield from SYSTEM_FILES
    yield from environment_files(env)
    yield from (value for name, value in env.items() if FILE_VARIABLES.fullmatch(name))
