"""Lists where programs keep credentials. `package_settings` has the package managers'.

A path begins with `~`, with a variable that moves it, or with one of the `FOLDERS`. A folder is
closed whole, unless other programs or the user's skills live in it.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

# Both where the variable points and the usual paths: a tool may not know the variable.
FOLDERS = {
    "config": "$XDG_CONFIG_HOME ~/.config",
    "data": "$XDG_DATA_HOME ~/.local/share",
    "state": "$XDG_STATE_HOME ~/.local/state",
    "cache": "$XDG_CACHE_HOME ~/.cache",
    "mac": "~/Library/Application%20Support",
    "claude": "$CLAUDE_CONFIG_DIR ~/.claude",
    "codex": "$CODEX_HOME ~/.codex",
    "hf": "$HF_HOME $cache/huggingface ~/.huggingface",
    "zsh": "$ZDOTDIR ~",
}


class CredentialKind(NamedTuple):
    # It reads well after "holds".
    what: str
    paths: str
    # Which of its values are masked: those named as secret, those that look random too, or none.
    masks: Literal["named", "random", "none"] = "named"


KINDS = (
    CredentialKind("ssh keys", "~/.ssh"),
    CredentialKind("GnuPG keys", "~/.gnupg $GNUPGHOME", "none"),
    CredentialKind(
        "AWS credentials",
        "~/.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_CONFIG_FILE $AWS_WEB_IDENTITY_TOKEN_FILE "
        "$AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE ~/.s3cfg ~/.boto ~/.passwd-s3fs ~/.awsvault",
    ),
    CredentialKind(
        "Google Cloud credentials",
        "$config/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS "
        "$CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE $CLOUDSDK_AUTH_ACCESS_TOKEN_FILE ~/.gsutil "
        "$config/configstore/firebase-tools.json",
    ),
    CredentialKind(
        "Azure credentials",
        "~/.azure $AZURE_CONFIG_DIR $AZURE_FEDERATED_TOKEN_FILE $AZURE_CLIENT_CERTIFICATE_PATH",
    ),
    CredentialKind(
        "the logins of a hosting service",
        "~/.oci $config/doctl $mac/doctl $config/hcloud ~/.fly/config.yml ~/.cloudflared "
        "$config/.wrangler/config ~/.wrangler/config $data/com.vercel.cli $mac/com.vercel.cli "
        "$config/netlify ~/.databrickscfg $config/rclone $RCLONE_CONFIG $config/stripe "
        "~/.sentryclirc ~/.kaggle",
    ),
    CredentialKind(
        "Kubernetes credentials",
        "~/.kube $KUBECONFIG $config/helm/registry $config/helm/repositories.yaml "
        "$HELM_REGISTRY_CONFIG $config/argocd",
    ),
    CredentialKind(
        "the logins of container registries",
        "~/.docker/config.json $DOCKER_CONFIG/config.json ~/.docker/key.pem "
        "$DOCKER_CERT_PATH/key.pem ~/.dockercfg $config/containers/auth.json "
        "$XDG_RUNTIME_DIR/containers/auth.json $REGISTRY_AUTH_FILE",
    ),
    CredentialKind(
        "database passwords",
        "~/.pgpass $PGPASSFILE ~/.pg_service.conf $PGSERVICEFILE ~/.postgresql/postgresql.key "
        "~/.my.cnf ~/.mylogin.cnf ~/.dbt/profiles.yml ~/.snowsql/config",
    ),
    CredentialKind(
        "the logins of git hosts",
        "~/.git-credentials $config/git/credentials $config/gh $GH_CONFIG_DIR $config/hub "
        "$config/glab-cli $mac/glab-cli $GLAB_CONFIG_DIR ~/.subversion/auth",
    ),
    CredentialKind(
        "Terraform's or Pulumi's tokens",
        "~/.terraform.d/credentials.tfrc.json ~/.terraformrc ~/.tofurc $TF_CLI_CONFIG_FILE "
        "~/.pulumi/credentials.json",
    ),
    CredentialKind("a token for Vault", "~/.vault-token"),
    CredentialKind("Hugging Face tokens", "$hf/token $hf/stored_tokens $HF_TOKEN_PATH"),
    CredentialKind(
        "another agent's login",
        "$claude/.credentials.json ~/.claude.json $CLAUDE_CONFIG_DIR/.claude.json $codex/auth.json "
        "~/.gemini/oauth_creds.json ~/.gemini/.env ~/.qwen/oauth_creds.json ~/.pi/agent/auth.json "
        "$data/opencode/auth.json $config/github-copilot ~/.copilot/config.json "
        "$config/goose/secrets.yaml ~/.aider.conf.yml ~/.mcp-auth",
        "random",
    ),
    CredentialKind(
        "keys that decrypt secrets", "$config/sops/age $mac/sops/age $SOPS_AGE_KEY_FILE"
    ),
    CredentialKind(
        "stored passwords",
        "$data/keyrings ~/.gnome2/keyrings $data/kwalletd $data/python_keyring ~/.password-store "
        "$PASSWORD_STORE_DIR $data/gopass $config/op ~/.op $config/1Password $config/Bitwarden "
        "$config/Bitwarden%20CLI $mac/Bitwarden%20CLI $mac/1Password ~/Library/Keychains "
        "~/.authinfo ~/.authinfo.gpg",
        "none",
    ),
    CredentialKind(
        "a browser's cookies and passwords",
        "~/.mozilla $config/mozilla ~/.thunderbird $config/google-chrome $config/chromium "
        "$config/BraveSoftware $config/microsoft-edge $config/vivaldi $config/opera "
        "~/snap/firefox ~/snap/chromium ~/.var/app/org.mozilla.firefox "
        "~/.var/app/com.google.Chrome ~/.var/app/org.chromium.Chromium $mac/Firefox "
        "$mac/Google/Chrome $mac/Chromium $mac/BraveSoftware $mac/Microsoft%20Edge $mac/Arc "
        "~/Library/Safari ~/Library/Cookies",
        "none",
    ),
    CredentialKind(
        "a history of commands, with any password that was typed",
        "~/.bash_history $zsh/.zsh_history $zsh/.zhistory ~/.histfile $HISTFILE ~/.bash_sessions "
        "$zsh/.zsh_sessions $data/fish/fish_history $data/atuin ~/.python_history "
        "~/.node_repl_history ~/.psql_history ~/.mysql_history ~/.rediscli_history",
        "random",
    ),
)
# These stay open, without the secrets that they set.
SHELL_FILES = (
    "~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_aliases ~/.bashrc.local "
    "$zsh/.zshenv $zsh/.zprofile $zsh/.zshrc $zsh/.zlogin ~/.zshrc.local ~/.kshrc ~/.cshrc "
    "~/.tcshrc $config/fish/config.fish ~/.pam_environment ~/.env ~/.envrc $BASH_ENV"
)
GIT_FILES = "~/.gitconfig $config/git/config $GIT_CONFIG_GLOBAL $GIT_CONFIG_SYSTEM"


def with_paths_of(env: Mapping[str, str], other: Mapping[str, str]) -> dict[str, str]:
    """Returns `env`, with each credential variable also listing its path in `other`."""
    differing = (name for name, value in other.items() if env.get(name, value) != value)
    moved = [name for name in differing if any(f"${name}" in kind.paths for kind in KINDS)]
    return {**env, **{name: env[name] + os.pathsep + other[name] for name in moved}}


def expanded(paths: str, env: Mapping[str, str]) -> Sequence[str]:
    """Lists the real names of the table's paths. They are not resolved, and need not exist."""
    variables = tuple((name, env[name]) for name in _variables_in(paths) if name in env)
    return _expanded(paths, variables, os.path.expanduser("~"))


def every_path(env: Mapping[str, str], cwd: str) -> Sequence[tuple[str, CredentialKind]]:
    """Lists the whole table's paths as `expanded` does, but absolute, and each with its kind."""
    return _every_path(tuple(env.items()), cwd, os.path.expanduser("~"))


@lru_cache(16)
def _every_path(
    variables: tuple[tuple[str, str], ...], cwd: str, own_home: str
) -> Sequence[tuple[str, CredentialKind]]:
    """It is cached since each command asks for it."""
    return [
        (os.path.join(cwd, path), kind)
        for kind in KINDS
        for path in _expanded(kind.paths, variables, own_home)
    ]


@cache
def _variables_in(paths: str) -> list[str]:
    """Names the variables that the paths depend on."""
    names = re.findall(r"\$(\w+)", paths)
    inner = (each for name in names if name in FOLDERS for each in _variables_in(FOLDERS[name]))
    return sorted({"HOME", *names, *inner})


@lru_cache(256)
def _expanded(paths: str, variables: tuple[tuple[str, str], ...], own_home: str) -> Sequence[str]:
    env, found = dict(variables), list[str]()
    home = env.get("HOME") or own_home
    for path in paths.split():
        first, slash, rest = path.replace("%20", " ").partition("/")
        starts: Iterable[str]
        if first == "~":
            # They differ where a program gives its runs an environment of their own.
            starts = dict.fromkeys([home, own_home])
        elif first[1:] in FOLDERS:
            starts = _expanded(FOLDERS[first[1:]], variables, own_home)
        else:
            # KUBECONFIG is a list, and a service manager leaves `~` as it is.
            values = filter(None, env.get(first[1:], "").split(os.pathsep))
            starts = (home + each[1:] if each.startswith("~/") else each for each in values)
        found += (start.rstrip("/") + slash + rest for start in starts)
    return tuple(found)
