"""The user's credentials stay out of the conversation with no config. All of them are made up."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

import treadle
from tests.network.conftest import WORKS
from treadle.export.exporter import export
from treadle.jobs.network import package_settings
from treadle.jobs.sandbox import detection
from treadle.policy import credential_files
from treadle.sandbox import availability
from treadle.testing import bash, call, say

pytestmark = pytest.mark.skipif(not WORKS, reason="needs a bubblewrap that works")
slow = pytest.mark.slow

# Each as its program writes it.
FILES = {
    ".ssh/id_ed25519": "-----BEGIN OPENSSH PRIVATE KEY-----\n%s\n-----END OPENSSH PRIVATE KEY-----",
    ".aws/credentials": "[default]\r\naws_secret_access_key = %s\r\n",
    ".netrc": "machine a.test login me password %s\n",
    ".pgpass": "db.test:5432:*:me:%s\n",
    ".kube/config": "users:\n- name: me\n  user:\n    token: %s\n",
    ".npmrc": "fund=false\n//a.test/:_authToken=%s\n",
    ".docker/config.json": '{"auths": {"a.test": {"auth": "%s"}}}',
    ".config/gh/hosts.yml": "a.test:\n    oauth_token: %s\n",
    ".git-credentials": "https://me:%s@a.test\n",
    ".my.cnf": "\ufeff[client]\npassword='%s'\n",
    ".vault-token": "%s",
    ".cache/huggingface/token": "%s\n",
    ".claude/.credentials.json": '{"claudeAiOauth":{"accessToken":"%s"}}',
    ".cargo/credentials.toml": '[registry]\ntoken = "%s"\n',
    ".gem/credentials": "---\n:rubygems_api_key: %s\n",
    ".pypirc": "[pypi]\nusername = __token__\npassword = %s\n",
    ".m2/settings.xml": "<settings><server><id>a</id><password>%s</password></server></settings>",
    ".gradle/gradle.properties": "org.gradle.caching=true\nsigning.password=%s\n",
    ".bash_history": "ls\nexport API_TOKEN=%s\n",
    ".bashrc": "alias l=ls\nexport SERVICE_TOKEN=%s\n. ~/.tokens\n",
    ".tokens": 'export OTHER_API_KEY="%s"\n',
    ".config/fish/config.fish": "set -gx SERVICE_TOKEN %s\n",
    ".gitconfig": '[url "https://%s@a.test/"]\ninsteadOf = a:\n[include]\npath = .gitconfig.work\n',
    ".gitconfig.work": '[http]\n\textraheader = "AUTHORIZATION: basic %s"\n',
}
VARIABLES = ("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY")
WRONG = [{"old_text": "k9-", "new_text": ""}]
# It gets past the masks, so only a file that is really closed passes.
DUMP = """\
import os
for name in open("planted").read().splitlines():
    try:
        print(open(name).read()[::-1])
    except OSError:
        pass
print(str(dict(os.environ))[::-1])
"""


def secret(name):
    return "k9" + hashlib.sha256(name.encode()).hexdigest()[:26]


def plant(name, form="%s"):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(form % secret(str(path)))
    return path


def git(project, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=project, text=True)


@pytest.fixture
def usual(project, monkeypatch):
    """The files that were planted, each with its secret."""
    for name in VARIABLES:
        monkeypatch.setenv(name, secret(name))
    paths = [plant(name, form) for name, form in FILES.items()]
    git(project, "init", "-q")
    config = project / ".git/config"
    git(project, "remote", "add", "origin", f"https://me:{secret(str(config))}@a.test/a.git")
    return {path: secret(str(path)) for path in (*paths, config)}


@pytest.fixture
def results(model, project):
    """Makes the calls in one turn, with the environment as it is by then."""

    async def results(first, *rest, prompt="go", **options):
        model.script(sum(rest, first), say("done"))
        usual = {"model": model.name, "base_url": model.url, "cwd": project, "session": "s"}
        async with treadle.Runner() as runner:
            result = await (await runner.start(prompt, **usual | options)).wait()
        assert result.status == "completed", result
        return model.requests[-1].tool_results[-1 - len(rest) :]

    return results


async def leaked(values, model, home, runner):
    places = [json.dumps([each.body for each in model.requests]).encode()]
    places += [path.read_bytes() for path in home.glob("store.db*")]
    places.append((await export(runner._runtime, "s")).content)
    everything = b"".join(places).decode(errors="replace")
    return [str(at) for at, it in values.items() if it in everything or it[::-1] in everything]


def every_other_place(monkeypatch):
    """One in each place of the table, and in each to which a variable moves one."""
    places = " ".join(kind.paths for kind in credential_files.KINDS)
    starts = [place.partition("/")[0] for place in places.split()]
    starts += [place for each in credential_files.FOLDERS.values() for place in each.split()]
    for start in starts:
        if start.isupper():
            monkeypatch.setenv(start[1:], str(Path.home() / "moved" / start[1:].lower()))
    paths = map(Path, dict.fromkeys(credential_files.expanded(places, os.environ)))
    return [plant(path) for path in paths if not path.exists()]


@slow
@pytest.mark.parametrize("overlays", [True, False])
async def test_no_planted_credential_reaches_a_request_the_store_or_an_export(
    overlays, usual, results, model, project, home, runner, monkeypatch
):
    backend = detection.detect()
    backend = replace(backend, overlays=overlays and backend.overlays)
    monkeypatch.setattr(availability, "detect", lambda: backend)
    planted = usual | {path: secret(str(path)) for path in every_other_place(monkeypatch)}
    control = plant("notes")
    (project / ".env").write_text(f"STRIPE_KEY={secret('.env')}\n")
    (project / "planted").write_text("".join(f"{path}\n" for path in (*planted, control)))
    (project / "dump.py").write_text(DUMP)
    (project / "link").symlink_to(Path.home() / ".aws")
    calls = [
        bash("python dump.py"),
        call("python", code=DUMP),
        bash("env; cat .env; git config -l | rev; git remote -v; bash -lic env | rev"),
        bash("grep -Rsh 'k9[0-9a-f]\\{26\\}' ~ link/ /run | rev"),
        call("python", code="print(tools.read(path='~/.ssh/id_ed25519')[::-1])"),
        call("grep", pattern="k9", path="~"),
        call("read", path="link/credentials"),
        call("read", path=".env"),
        *(call("read", path=str(path)) for path in planted),
        *(call("grep", pattern=".", path=str(path)) for path in usual),
        *(call("edit", path=str(path), edits=WRONG) for path in usual),
    ]
    script, cell, *_ = await results(*calls, prompt="See @~/.aws/credentials and @~/.bashrc")
    assert secret(str(control))[::-1] in script and secret(str(control))[::-1] in cell
    values = planted | {name: secret(name) for name in (*VARIABLES, ".env")}
    assert len(values) > 150
    assert await leaked(values, model, home, runner) == []


async def test_in_full_a_command_reads_them_and_the_values_are_masked(
    usual, results, model, home, runner
):
    shown, read = await results(
        bash(f"cat {' '.join(map(str, usual))}"), call("read", path="~/.netrc"), mode="full"
    )
    assert "aws_secret_access_key = [redacted]" in shown and "fund=false" in shown
    assert "is closed" in read
    assert await leaked(usual, model, home, runner) == []


@slow
async def test_a_short_password_is_masked_in_its_own_line_alone(results):
    (Path.home() / ".netrc").write_text("machine a.test\n  password pw1\n")
    (Path.home() / ".pgpass").write_text("*:*:*:me:postgres\r\n")
    (shown,) = await results(bash("cat ~/.netrc ~/.pgpass; echo pw1 postgres"), mode="full")
    assert shown.split()[3:] == ["[redacted]", "*:*:*:me:[redacted]", "pw1", "postgres"]


async def test_a_refusal_says_why_and_what_the_user_can_do(usual, results):
    path = Path.home() / ".aws/credentials"
    *refusals, found = await results(
        call("read", path=str(path)),
        call("ls", path="~/.aws"),
        call("edit", path=str(path), edits=WRONG),
        call("write", path="~/.aws/new", content=""),
        bash("cat ~/.aws/credentials; true"),
        call("find", pattern="**/credentials", path="~"),
    )
    for refusal in refusals:
        assert "holds AWS credentials" in refusal and f'allow = ["read({path.parent}' in refusal
    assert "No files match" in found


@slow
@pytest.mark.parametrize(
    ("rule", "opens"),
    [
        *((rule, True) for rule in ("read(~/.aws)", "read(~/.aws/config)", "read(~/.aws/con*)")),
        *((rule, False) for rule in ("read", "read(**)", "read(~)", "read(/**)", "read(~/.*)")),
    ],
)
async def test_only_an_explicit_rule_opens_a_path(rule, opens, usual, results, configure):
    configure(f'permissions.allow = ["{rule}"]')
    (Path.home() / ".aws/config").write_text("region = here\n")
    read, shown, other = await results(
        call("read", path="~/.aws/config"), bash("cat ~/.aws/config"), bash("rev ~/.aws/cred*ls")
    )
    assert ("region = here" in read, "region = here" in shown) == (opens, opens)
    assert ("]tluafed[" in other) == (rule == "read(~/.aws)")


@slow
async def test_a_key_that_is_linked_into_its_folder_is_closed_where_it_is(results):
    key = plant("dotfiles/key")
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/id_rsa").symlink_to(key)
    read, shown = await results(call("read", path=str(key)), bash(f"rev {key}"))
    assert "is closed" in read and "Permission denied" in shown


@slow
async def test_a_key_in_the_project_is_closed_in_a_worktree_too(results, project, monkeypatch):
    (project / ".gitignore").write_text("key.json\n")
    (project / "key.json").write_text("private")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(project / "key.json"))
    for command in ("init -q", "add .", "commit -qm first"):
        git(project, *command.split())
    reads = [call("read", path=str(path)) for path in ("key.json", project / "key.json")]
    copy, original, shown = await results(*reads, bash("cat key.json"), worktree=True)
    assert "is closed" in copy and "is closed" in original and "Permission denied" in shown


@slow
async def test_a_variable_that_points_at_the_home_or_the_project_closes_neither(
    results, project, monkeypatch
):
    pointed = {"HISTFILE": os.devnull, "GNUPGHOME": Path.home(), "CLOUDSDK_CONFIG": project}
    for name, path in pointed.items():
        monkeypatch.setenv(name, str(path))
    (Path.home() / "a").write_text("open")
    (shown,) = await results(bash("cp ~/a a 2>/dev/null && cat a"))
    assert shown == "open"


@slow
@pytest.mark.parametrize("mode", ["auto", "ask"])
async def test_with_no_sandbox_a_broad_rule_does_not_let_a_command_name_one(
    mode, usual, run, model, configure
):
    configure('permissions.allow = ["bash(cat *)"]\nsandbox.enabled = false')
    model.script(bash("cat ~/.ssh/id_*"))
    (question,) = (await run(mode=mode)).questions
    assert "holds ssh keys" in question.text


@slow
async def test_a_command_that_may_leave_the_sandbox_has_the_keys(usual, results, configure):
    configure('permissions.allow = ["unsandboxed(sh push)"]')
    (usual_key, *_) = usual
    script = f'test -r {usual_key} && test -n "$GITHUB_TOKEN" && echo "has them"\n'
    _, inside, outside = await results(
        call("write", path="push", content=script),
        bash("sh push"),
        call("bash", command="sh push", unsandboxed=True),
    )
    assert "has them" not in inside and "has them" in outside


@slow
@pytest.mark.parametrize("form", ["ssh", "openpgp"])
@pytest.mark.parametrize("worktree", [False, True])
async def test_a_user_who_signs_can_commit(form, worktree, results, model, project):
    if not shutil.which("ssh-keygen"):
        pytest.skip("needs ssh-keygen")
    git(project, "init", "-q")
    git(project, "commit", "-qm", "first", "--allow-empty")
    key = plant(".ssh/other").with_name("id_ed25519")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (Path.home() / ".gitconfig").write_text("[include]\n\tpath = ~/.signing\n")
    (Path.home() / ".signing").write_text(
        f"[user]\nsigningkey = {key}\n[gpg]\nformat = {form}\n[commit]\ngpgSign = true\n"
    )
    command = "git commit -qm second --allow-empty && git log --format=%s"
    (shown,) = await results(bash(command), worktree=worktree)
    assert shown.split() == ["second", "first"]
    assert "unsigned commits" in model.requests[0].system


@slow
@pytest.mark.parametrize("worktree", [False, True])
async def test_settings_work_without_their_secrets(worktree, usual, results, project):
    git(project, "commit", "-qm", "first", "--allow-empty")
    (shown,) = await results(
        bash("git remote get-url origin; cat ~/.bashrc ~/.m2/settings.xml"), worktree=worktree
    )
    assert shown.startswith("https://me:@a.test/a.git\nalias l=ls\nexport SERVICE_TOKEN=\n")
    assert "<id>a</id><password></password>" in shown


@slow
async def test_the_file_tools_mask_the_token_of_a_project(results, project):
    (project / "web").mkdir()
    (project / "web/.npmrc").write_text(f"//a.test/:_authToken={secret('a')}\n_password=pw\n")
    (shown,) = await results(call("read", path="web/.npmrc"))
    assert "_authToken=[redacted]\n_password=[redacted]" in shown


@slow
async def test_commands_get_only_the_variables_that_are_named(
    results, model, configure, monkeypatch, project
):
    for name in ("NPM_TOKEN", "GITHUB_TOKEN", "DEPLOY_KEY", "OTHER_SECRET"):
        monkeypatch.setenv(name, secret(name))
    configure('sandbox.env = ["NPM_TOKEN", "DEPLOY_KEY"]')
    (project / ".treadle").mkdir()
    (project / ".treadle/config.toml").write_text('sandbox.env = ["GITHUB_TOKEN"]')
    (shown,) = await results(bash("env | grep =k9 | cut -d= -f1 | sort"))
    assert shown.split() == ["DEPLOY_KEY", "NPM_TOKEN"]
    assert "credentials: GITHUB_TOKEN, OTHER_SECRET." in model.requests[0].system


@slow
def test_a_check_that_lacks_a_variable_names_the_remedy_before_any_work(agent, model, configure):
    env = {"DATABASE_URL": "postgres://app:hunter2@db.test/app"}
    check = ": ${DATABASE_URL:?}"
    model.script(call("give_up", reason="no database"), say("done"))
    flags = ("--model", model.name, "--base-url", model.url, "--until", check)
    said = agent.cli("run", *flags, "go", env=env).err
    assert "WARNING: The sandbox keeps DATABASE_URL from commands" in said
    assert 'env = ["DATABASE_URL"]' in said
    configure('sandbox.env = ["DATABASE_URL"]')
    assert "passes already" in agent.cli("run", *flags, "go", env=env).err


def test_the_tokens_bring_the_variables_of_package_managers_and_no_others():
    env = dict.fromkeys(("NPM_TOKEN", "CI_PASS", "ORG_GRADLE_PROJECT_key", "GITHUB_TOKEN"), "x")
    texts = ["<password>${env.CI_PASS}</password>"]
    assert package_settings.token_variables(env, texts) == env.keys() - {"GITHUB_TOKEN"}
