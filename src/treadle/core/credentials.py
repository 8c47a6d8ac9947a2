"""Which variables and files hold a credential, going by their names and values."""

import re
from collections.abc import Iterable, Mapping

from treadle.core.regex import lazy_compile

# Only the first group counts at the end of a longer word, as in PGPASSWORD or npm's _authToken.
_SECRET_WORD = lazy_compile(
    r".*(PASSWORD|PASSWD|SECRET|TOKEN|(API|ACCESS|SECRET|PRIVATE|SIGNING)KEY)|"
    r"SSHPASS|JWT|BEARER|AUTHORIZATION|KEYS?|SECRETS|PASS|PASSPHRASE|PWD|PAT|AUTH|"
    r"CREDENTIALS?|CREDS|COOKIE|SALT|DSN|WEBHOOK"
)
# A name that ends in one of these says something about a credential, and is none.
_ABOUT = lazy_compile(
    r"FILE|PATH|DIR|HOME|SOCK|SOCKET|ID|NAME|USER|USERNAME|HOST|DOMAIN|PORT|REGION|TYPE|METHOD|"
    r"MODE|PROVIDER|BACKEND|HELPER|COMMAND|CMD|HEADER|PREFIX|ALGORITHM|LENGTH|SIZE|LIMIT|TTL|"
    r"TIMEOUT|EXPIRY|EXPIRATION|SECONDS|MINUTES|ENABLED|DISABLED|REQUIRED|ENDPOINT|URL|URI|"
    r"ISSUER|AUDIENCE|SCOPES?|MODEL|ROUTE|REDIRECT|CALLBACK|ORIGINS?|STRATEGY|DRIVER|GUARD|AGE"
)
_NO_SECRET = lazy_compile(
    r"(OLD)?PWD|GIT_CONFIG_KEY_\d+|GPG_KEYS?|.*(PUBLIC|PUBLISHABLE|SORT|PARTITION)_KEY"
)
ENV_FILE = lazy_compile(r"(?i)\.env([._-].+)?|.+\.env|\.envrc|\.dev\.vars")
# These are committed, and hold placeholders.
SAMPLE = lazy_compile(r"(?i)example|sample|template|\.dist\b")
# The headers that carry a telemetry service's key.
COLLECTOR_HEADERS = lazy_compile(r"OTEL_EXPORTER_OTLP_(\w+_)?HEADERS")
# Those, and the sessions of password managers.
_SECRET_NAME = lazy_compile(rf"BW_SESSION|OP_SESSION_\w+|{COLLECTOR_HEADERS.pattern}")
# The key in one of those headers, without a scheme such as "Bearer". Others name a project.
_IN_HEADERS = lazy_compile(
    r"(?i)(?:auth|key|token|secret|team)[\w-]{0,40} ?= ?(?:[a-z-]+(?: |%20))?([^\s,]{16,})"
)
_SWITCH = lazy_compile(r"true|false|yes|no|on|off|none|null|\d{1,4}", re.IGNORECASE)
_WORDS = lazy_compile(r"[A-Z]+")
# The user and the password of a URL, or the password of a database's connection string.
_IN_URL = lazy_compile(r"://(?P<user>[^\s/:@]{0,200}):(?P<password>[^\s/]{1,500})@")
_AS_USER = lazy_compile(r"https?://([\w-]{20,500})@")
_IN_SETTINGS = lazy_compile(r"(?i)(?:^|[\s;?&])(?:password|pwd|accountkey|\w*accesskey)=([^\s;&]+)")
# It stands for another variable's value.
_REFERENCE = lazy_compile(r"\$\{\w+\}|\$[A-Z][A-Z_]+")
_NAMES_SOMETHING = lazy_compile(r"(?i)(.*_|PG)?(USER|USERNAME|DB|DATABASE|NAME|HOST)")
_PLAIN_NAME = lazy_compile(r"[a-z]{1,16}([_-][a-z]{1,16}){0,3}\d{0,2}")


def named_as_secret(name: str) -> bool:
    words = _WORDS.findall(name := name.upper())
    if not words or _NO_SECRET.fullmatch(name):
        return False
    if _SECRET_NAME.fullmatch(name):
        return True
    # Whoever has a webhook's address can use it, and AWS takes a key's id only with its secret.
    if _ABOUT.fullmatch(words[-1]) and words[-2:] not in (["WEBHOOK", "URL"], ["KEY", "ID"]):
        return False
    return any(map(_SECRET_WORD.fullmatch, words))


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of the value that are secret: all of it, the passwords in it, or none."""
    value = value.strip()
    passwords = [found["password"] for found in _IN_URL.finditer(value)]
    passwords += _IN_SETTINGS.findall(value) + _AS_USER.findall(value)
    if passwords or not value or _SWITCH.fullmatch(value) or _is_path(value):
        return [each for each in passwords if not _REFERENCE.fullmatch(each)]
    if COLLECTOR_HEADERS.fullmatch(name):
        return [value, *_IN_HEADERS.findall(value)]
    return [value] if named_as_secret(name) else []


def credentials(env: Mapping[str, str]) -> list[str]:
    """The names of the variables that hold one."""
    return sorted(name for name, value in env.items() if secrets_in(name, value))


def users_of(password: str, value: str) -> list[str]:
    """Whose password it is, in the URLs that the value holds."""
    return [found["user"] for found in _IN_URL.finditer(value) if found["password"] == password]


def plain_names(env: Mapping[str, str], folders: Iterable[str] = ()) -> set[str]:
    """The users, databases and folders that are named in plain words. A password may be one too."""
    names = {*folders, *(value for name, value in env.items() if _NAMES_SOMETHING.fullmatch(name))}
    for value in env.values():
        for found in _IN_URL.finditer(value):
            names.update([found["user"]], re.split(r"[:/?]", value[found.end() :])[:3])
    return set(filter(_PLAIN_NAME.fullmatch, names))


def _is_path(value: str) -> bool:
    """Whether it is a path. Base64 can begin with a slash, but has no dot and no such folder."""
    return bool(re.fullmatch(r"(~|\.\.?)/\S+|/\S*\.\S*|/(home|Users|etc|run|var|tmp)/\S*", value))


def is_env_file(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(ENV_FILE.fullmatch(name)) and not SAMPLE.search(name)
