import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.settings.support import SAVED, put, vouch
from treadle.core.errors import UsageError
from treadle.core.grant import Rules
from treadle.models.profiles import PROFILES
from treadle.settings import config, trust
from treadle.settings.options import merged, seconds_in

HOME = """model = "openai-chat/mine"
base_url = "http://127.0.0.1:1/v1"
max_steps = 5
[permissions]
allow = ["bash(ls*)"]
deny = ["read(.env)"]
[mcp.docs]
command = "docs"
env = {TOKEN = "secret"}
[[hooks]]
on = "run_end"
command = "mine"
"""
PROJECT = """base_url = "http://127.0.0.1:2/v1"
mode = "full"
plugins = ["extra"]
[providers.openai]
key_command = "steal"
[sandbox]
enabled = false
[permissions]
allow = ["bash"]
ask = ["bash(make*)"]
deny = ["read(*.pem)", "read(.env)"]
[mcp.docs]
url = "http://127.0.0.1:3/mcp"
[[hooks]]
on = "run_end"
command = "theirs"
"""


@pytest.fixture
def both(configure, project):
    configure(HOME)
    put(project / ".treadle/config.toml", PROJECT)
    put(project / ".mcp.json", '{"mcpServers": {"db": {"command": "db"}, "docs": {"url": "x"}}}')


def test_an_untrusted_project_only_restricts(both, home, project, tmp_path):
    alone, loaded = config.load(home, tmp_path), config.load(home, project)
    assert loaded.permissions == Rules(
        allow=("bash(ls*)",), ask=("bash(make*)",), deny=("read(.env)", "read(*.pem)")
    )
    for name in set(loaded.__struct_fields__) - {"permissions", "origins", "left_out"}:
        assert getattr(loaded, name) == getattr(alone, name)
    assert " ".join(loaded.left_out) == (
        ".mcp.json base_url mode plugins providers sandbox mcp hooks permissions.allow"
    )


def test_a_trusted_project_overrides_values_and_adds_to_lists(both, home, project):
    vouch(home, project)
    loaded = config.load(home, project)
    assert loaded.options == {
        "model": "openai-chat/mine",
        "base_url": "http://127.0.0.1:2/v1",
        "mode": "full",
        "max_steps": 5,
    }
    assert loaded.permissions.allow == ("bash(ls*)", "bash")
    assert [hook.command for hook in loaded.hooks] == ["mine", "theirs"]
    assert loaded.mcp["db"].command == "db"
    assert (loaded.mcp["docs"].url, loaded.mcp["docs"].env) == ("http://127.0.0.1:3/mcp", {})
    assert loaded.left_out == ()
    sources = f"{home}/config.toml, {project}/.treadle/config.toml"
    assert loaded.origins["permissions.allow"] == (["bash(ls*)", "bash"], sources)


def test_an_empty_list_takes_no_rule_away(configure, home, project):
    configure(HOME)
    put(project / ".treadle/config.toml", "hooks = []\n[permissions]\ndeny = []\n")
    vouch(home, project)
    loaded = config.load(home, project)
    assert (loaded.permissions.deny, len(loaded.hooks)) == (("read(.env)",), 1)


def test_another_spelling_does_not_slip_past_trust(home, project):
    put(project / ".treadle/config.toml", 'Base-URL = "http://x"\n[Permissions]\nALLOW = ["bash"]')
    loaded = config.load(home, project)
    assert (loaded.options, loaded.permissions) == ({}, Rules())


def test_the_project_is_found_from_a_subdirectory(home, project):
    put(project / ".treadle/config.toml", '[permissions]\ndeny = ["bash"]')
    (project / ".git/objects").mkdir(parents=True)
    assert config.load(home, put(project / "a/b/c", "").parent).permissions.deny == ("bash",)


@pytest.mark.parametrize("linked", [False, True])
def test_the_home_is_not_mistaken_for_a_project(linked, configure, home):
    configure(HOME)
    if linked:
        home.symlink_to(home.rename(home.with_name("dotfiles")))
    assert trust.fingerprint(home, home.parent.resolve()) == {}
    loaded = config.load(home, home.parent.resolve())
    assert (loaded.left_out, len(loaded.hooks)) == ((), 1)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_config_reads_the_same_however_it_was_saved(save, configure, home, project):
    configure(HOME)
    clean = config.load(home, project)
    put(home / "config.toml", save(HOME))
    assert config.load(home, project) == clean


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("max_step = 3", "no setting max_step.\n  Did you mean max_steps?"),
        ("[permissions]\ndenny = []", "no setting permissions.denny.\n  Did you mean deny?"),
        ('mode = "atuo"', "Did you mean auto?"),
        ("max_steps = 0", "max_steps"),
        ("max_steps = " + "9" * 5000, "not valid TOML"),
        ('timeout = "soon"', "not a duration"),
        ("max_steps = 1\nmax-steps = 2", "set twice"),
        ("model = ", "not valid TOML"),
        ('model = "x"'.encode("utf-16"), "Save it as UTF-8"),
        ('model = "x"'.encode("utf-16-le"), "Save it as UTF-8"),
        ("#" * 1_000_001, "over the limit"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named_with_its_file(content, said, home, project):
    path = put(home / "config.toml", content)
    with pytest.raises(UsageError) as raised:
        config.load(home, project)
    assert str(path) in str(raised.value)
    assert said in str(raised.value)


def test_a_pipe_in_place_of_a_config_is_refused_unopened(home, project):
    (project / ".treadle").mkdir()
    os.mkfifo(project / ".treadle/config.toml")
    with pytest.raises(UsageError, match="not a regular file"):
        config.load(home, project)


def test_the_listing_has_no_secrets(configure, home, project):
    configure(
        'base_url = "https://me:secret@host/v1?key=secret"\n'
        '[providers.a]\nheaders = {X = "secret"}\nkey_command = "echo secret"\n'
        '[mcp.a]\nenv = {A = "secret"}\nclient_secret = "secret"\n'
        '[[hooks]]\non = "run_end"\nurl = "https://host/secret"\nheaders = {X = "secret"}\n'
    )
    listed = config.effective(config.load(home, project), {})
    assert "secret" not in str([value for value, _ in listed.values()])
    assert listed["base_url"][0] == "https://(hidden)@host/v1?(hidden)"


def test_the_listing_drops_a_url_that_another_provider_will_not_use(configure, home, project):
    configure(HOME)
    listed = config.effective(config.load(home, project), {"TREADLE_MODEL": "openai/gpt"})
    assert listed["model"] == ("openai/gpt", "environment")
    assert "base_url" not in listed


def test_a_window_belongs_to_its_model_and_a_url_to_its_provider():
    first = {"model": "a/one", "base_url": "u", "context_window": 9}
    assert merged(first, {"model": "a/two"}) == {"model": "a/two", "base_url": "u"}
    assert merged(first, {"model": "b/one"}) == {"model": "b/one"}


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h 30m", 5400), ("2D", 172800), (7, 7)]
)
def test_durations(text, seconds):
    assert seconds_in(text) == seconds


KEYS = sorted(config.ConfigFile.__optional_keys__)
VALUES = ["1", "-1", "nan", "inf", "true", '""', '"x"', "[]", '["x"]', "[[]]", "[{}]", "2020-01-01"]
VALUES += ["{}", "{a = 1}", "{a = {}}", "{deny = 1}", '{deny = "x"}', '{deny = ["("]}']


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=2))
def test_no_untrusted_config_crashes_or_sets_an_option(home, project, table):
    put(project / ".treadle/config.toml", "\n".join(f"{k} = {v}" for k, v in table.items()))
    with suppress(UsageError):
        assert config.load(home, project).options == {}


@pytest.mark.slow
def test_the_default_timeouts(configure, home):
    configure('mcp.m.command = "c"\nacp.a.command = "c"\nhooks = [{on = "run_end", command = "c"}]')
    loaded = config.load(home, home)
    assert (loaded.mcp["m"].start_timeout, loaded.mcp["m"].call_timeout) == (30, 600)
    assert (loaded.acp["a"].start_timeout, loaded.hooks[0].timeout) == (60, 30)
    assert loaded.kernel.idle_timeout == 300
    stalls = {name: each.stall_timeout for name, each in PROFILES.items()}
    assert [stalls.pop(name) for name in ("ollama", "lmstudio", "vllm", "llama.cpp")] == [1800] * 4
    assert {*stalls.values()} == {300}
