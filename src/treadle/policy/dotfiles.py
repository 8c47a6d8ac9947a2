"""Files that commands need and that can hold a secret: git's config, and a shell's start-up files.

A confined command sees a copy without the secrets. The file tools see the file, with them masked.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from treadle.core.masks import REDACTED
from treadle.core.regex import lazy_compile
from treadle.jobs.network import package_settings
from treadle.policy.credential_files import GIT_FILES, SHELL_FILES, expanded
from treadle.policy.secret_values import without_secrets
from treadle.settings.project import project_root
from treadle.util import git_folders

# As deep as git follows them.
MAX_INCLUDES = 10
_INCLUDE = lazy_compile(r"""(?im)^[ \t]*(?:\[include.*\][ \t]*)?path[ \t]*=[ \t]*"?([^"\r\n#;]+)""")
_SOURCED = lazy_compile(
    r"""(?m)(?:^|[\s;&])(?:source|\.) +["']?(?:~|\$HOME|\$\{HOME\})(/[\w./-]+)"""
)
_SIGNS = lazy_compile(r"(?i)(gpgsign|forcesignannotated)\b(?![ \t]*=[ \t]*(false|no|off|0)\b)")
_GIT_VARIABLE = lazy_compile(r"GIT_CONFIG_((KEY|VALUE)_\d+|PARAMETERS)")
UNSIGNED = ("commit.gpgSign", "tag.gpgSign", "tag.forceSignAnnotated")


def git_configs(env: Mapping[str, str], folders: Iterable[Path]) -> dict[Path, str]:
    """Reads git's configs: the user's, the repositories' around the folders, and their includes."""
    gits = filter(None, map(git_folders.git_folder, set(map(project_root, folders))))
    own = [at / "config" for git in gits for at in (git, *git.glob("modules/*"))]
    pending: list[str | Path] = [*expanded(GIT_FILES, env), *own]
    files: dict[Path, str] = {}
    for _ in range(MAX_INCLUDES):
        texts = package_settings.read(pending)
        new = {path: text for path, text in texts.items() if path not in files}
        files |= new
        pending = [
            path.parent / re.sub("^~(?=/)", lambda _: env.get("HOME", "~"), name.strip())
            for path, text in new.items()
            for name in _INCLUDE.findall(text)
        ]
    return files


def shell_files(env: Mapping[str, str]) -> dict[Path, str]:
    """Reads the shell's start-up files, and those of the home that they source for tokens."""
    files, home = package_settings.read(expanded(SHELL_FILES, env)), env.get("HOME", "")
    sourced = (home + name for text in files.values() for name in _SOURCED.findall(text))
    return files | package_settings.read(sourced)


def cleaned(files: Mapping[Path, str]) -> dict[Path, str]:
    """Returns the files that hold a secret, as they are without it."""
    texts = {path: without_secrets(text) for path, text in files.items()}
    return {path: text for path, text in texts.items() if text != files[path]}


def masked(path: str, text: str, env: Mapping[str, str], cwd: Path) -> str:
    """Masks the secrets in one of these files, for a run that has not learnt them yet."""
    is_mixed = Path(path) in git_configs(env, [cwd]) | shell_files(env)
    is_mixed = is_mixed or path.endswith(package_settings.PROJECT_FILES)
    return without_secrets(text, REDACTED) if is_mixed else text


def git_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that configure git, without their secrets. Git fails if one is missing."""
    return {name: without_secrets(env[name]) for name in filter(_GIT_VARIABLE.fullmatch, env)}


def signs(env: Mapping[str, str], configs: Mapping[Path, str]) -> bool:
    return any(map(_SIGNS.search, (*configs.values(), *git_variables(env).values())))


def unsigned(env: Mapping[str, str]) -> dict[str, str]:
    """The variables to add, for git to sign nothing."""
    count = env.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(first + len(UNSIGNED))}
    for number, key in enumerate(UNSIGNED, first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": "false"}
    return added
