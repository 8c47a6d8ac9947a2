"""The layers over caches, whichever tool writes them."""

import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sandbox.files import contents
from tests.workspace.support import write
from treadle.jobs.client import JobClient
from treadle.jobs.job import Launch
from treadle.jobs.sandbox import cache_layers, cache_mirror, caches, detection
from treadle.jobs.sandbox.cache_mirror import Budget, Mirror
from treadle.jobs.sandbox.layout import Layout
from treadle.testing import bash, say

slow = pytest.mark.slow
WAIT = "until [ -e {} ]; do sleep 0.05; done"


@pytest.fixture
def cache():
    write(folder := Path.home() / ".cache", {"tool/a": "old\n", "tool/b": "old\n"})
    return folder


async def test_any_tool_writes_its_cache_and_the_users_stays(way, cache, results, home):
    before = contents(Path.home())
    _, second = await results(
        "cd ~/.cache; echo more >> tool/a; mv tool/b /tmp; mkdir other; echo new > other/c",
        "ln ~/.cache/tool/a link; echo more >> link; cd ~/.cache; cat */*",
    )
    assert second.endswith("link\nnew\nold\nmore\n")
    assert contents(Path.home()) == before
    assert not list(home.glob("jobs/overlays-*"))


@slow
async def test_a_layer_lasts_for_its_session_alone(way, cache, results):
    await results("echo new > ~/.cache/tool/c")
    write(cache, {"tool/d": "the user's\n"})
    assert await results("cat ~/.cache/tool/[cd]") == ["new\nthe user's\n"]
    assert await results("ls ~/.cache/tool", session="other") == ["a\nb\nd\n"]


@slow
@pytest.mark.parametrize("network", ["false", "true"])
async def test_commands_at_once_share_files_and_locks(way, network, cache, results, configure):
    configure(f"[sandbox]\nnetwork = {network}")
    hold = f"cd ~/.cache/tool; flock a sh -c 'echo held; {WAIT.format('go')}'; touch done"
    _, output = await results(
        bash(hold, ready="held"),
        f"cd ~/.cache/tool; flock -n a true || echo locked; touch go; {WAIT.format('done')}",
    )
    assert output == "locked\n"


@slow
def test_a_resumed_run_joins_the_layers_of_a_command_that_still_runs(cache, agent, model):
    hold = f"cd ~/.cache/tool; flock a sh -c 'echo held; {WAIT.format('never')}'"
    model.script(
        bash(hold, ready="held"),
        bash(f"touch began; {WAIT.format('go')}"),
        bash("flock -n ~/.cache/tool/a true || echo locked"),
        say("done"),
    )
    agent.start("go", "--mode", "auto").kill_when(exists="began")
    agent.write("go", "")
    assert agent.resume().status == "completed"
    assert model.last_tool_result == "locked\n"


@slow
async def test_a_layer_shows_nothing_hidden_and_changes_no_program(way, results, configure, home):
    write(Path.home(), {".cargo/bin/cargo": "real", ".cargo/keys/a": "precious", ".cargo/b": ""})
    configure('[permissions]\ndeny = ["read(~/.cargo/keys)"]')
    (output,) = await results(
        "cd ~/.cargo; echo fake > bin/cargo; grep -R precious . /run/originals; cat bin/cargo"
    )
    assert "precious" not in output
    assert "real" in output
    assert b"precious" not in contents(next(home.glob("sandbox/*/caches")) / "mirror").values()


@slow
async def test_a_file_that_is_no_longer_hidden_is_back(way, cache, results, configure):
    await results("true")
    configure('[permissions]\ndeny = ["read(~/.cache/tool/a)"]')
    assert "Permission denied" in (await results("cat ~/.cache/*/a"))[0]
    configure("")
    assert await results("cat ~/.cache/*/a") == ["old\n"]


@slow
async def test_a_cache_that_takes_no_overlay_is_mirrored(cache, results, monkeypatch):
    def overlaying(self, mounts, network, *argv):
        return real(self, [(*each[:2], Path("/proc"), each[3]) for each in mounts], network, *argv)

    real = cache_layers.Bubblewrap.overlaying
    monkeypatch.setattr(cache_layers.Bubblewrap, "overlaying", overlaying)
    assert await results("cd ~/.cache/tool; echo more >> a; cat a") == ["old\nmore\n"]
    assert (cache / "tool/a").read_text() == "old\n"


@slow
@pytest.mark.parametrize("way", ["overlays"], indirect=True)
async def test_the_holder_stays_while_used_and_then_leaves(way, cache, home, monkeypatch):
    monkeypatch.setattr(cache_layers, "HOLDER_IDLE_SECONDS", 1)
    job_client, backend = JobClient(home / "jobs"), detection.detect()
    (temp := home / "sandbox/s/tmp").mkdir(parents=True)
    own = cache_layers.CacheLayers(temp.with_name("caches"), job_client)
    launch = Launch(("/bin/sleep", "4"), "/", os.environ)
    launch, layout = await own.lay(backend, launch, Layout(temp), (temp,), None)
    holder, user = job_client.job(next(home.glob("jobs/overlays-*")).name), job_client.job("user")
    await user.start(backend.wrap(launch, layout, None))
    assert (await user.wait()).ok
    assert holder.state().alive
    await asyncio.wait_for(holder.wait_gone(), 30)
    await own.release()
    await job_client.close()


def places(project, **variables):
    found = caches.find({"HOME": str(Path.home()), **variables}, [project])
    return {cache.kind.variables[0]: cache.path for cache in found if cache.kind.variables}


def test_a_variable_outranks_the_project_which_outranks_the_user(project):
    write(Path.home(), {".npmrc": "cache=/user"})
    assert places(project)["npm_config_cache"] == Path("/user")
    write(project, {".npmrc": "cache=../own"})
    assert places(project)["npm_config_cache"] == project.parent / "own"
    assert places(project, NPM_CONFIG_CACHE="/set")["npm_config_cache"] == Path("/set")


@pytest.mark.parametrize(
    "text",
    [
        "[tool.ruff]\ncache-dir = '/ruff'\n[tool.uv]\ncache-dir = '/a b'\n",
        '\ufeff[tool.uv]\r\n\r\n  cache-dir="/a b"  # shared\r\n# cache-dir = "/old"\r\n',
        '[tool.uv]\n"cache-dir" = "/a b"\n[tool.ruff]\ncache-dir = "/ruff"',
    ],
)
def test_a_setting_is_read_however_it_was_typed(project, text):
    (project / "pyproject.toml").write_bytes(text.encode())
    assert places(project)["UV_CACHE_DIR"] == Path("/a b")


def test_a_projects_file_gets_no_layer_over_a_folder_that_is_no_cache(project):
    write(project, {".npmrc": "cache=/usr"})
    assert Path("/usr") not in places(project).values()


FILES = st.sets(st.lists(st.sampled_from("abc"), max_size=3).map(lambda at: "/".join([*at, "f"])))


@given(FILES, st.integers(0, 30), st.integers(0, 20))
def test_a_mirror_shows_every_file_and_shares_none(tmp_path_factory, names, entries, size):
    folder = tmp_path_factory.mktemp("mirror")
    (source := folder / "source").mkdir()
    write(source, {name: name for name in names})
    Mirror(source, folder / "clone", source, caches.GENERAL, ()).update(Budget(entries, size))
    assert {(folder / "clone" / name).read_text() for name in names} == names
    assert {(source / name).stat().st_nlink for name in names} <= {1}
    made = contents(folder / "clone").values()
    assert sum(len(each) for each in made if isinstance(each, bytes)) <= size
    assert len(made) <= max(entries, len(os.listdir(source)))


def test_a_mirror_follows_no_link_that_a_command_has_left(cache, tmp_path):
    (clone := tmp_path / "clone").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (clone / "tool").symlink_to(elsewhere)
    Mirror(cache, clone, cache, caches.GENERAL, ()).update(cache_layers.WANTED)
    assert not os.listdir(elsewhere)


def test_a_mirror_has_the_projects_wheels_first_and_each_one_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_mirror, "MAX_SPARE_ENTRIES", 0)
    for name in ("big_lib-1.0", "big_lib-2.0", "spare-1.0"):
        write(tmp_path / "uv/archive-v0" / name, {f"{name}.dist-info/RECORD": "", "a/b/c.py": "c"})
    clone = Mirror(tmp_path / "uv", tmp_path / "clone", tmp_path / "uv", caches.UV, ())
    clone.update(Budget(5, 0), 'name = "big-lib"\nurl = "/big_lib-2.0-py3-none-any.whl"')
    assert os.listdir(tmp_path / "clone/archive-v0") == ["big_lib-2.0"]
    assert (tmp_path / "clone/archive-v0/big_lib-2.0/a/b/c.py").read_text() == "c"


def test_only_the_latest_idle_sessions_keep_their_layers(home, monkeypatch):
    monkeypatch.setattr(cache_layers, "KEPT_SESSIONS", 1)
    for hours, name in enumerate(["new", "old", "running"], 2):
        (home / "sandbox" / name / "caches/closed").mkdir(parents=True, mode=0)
        if name == "running":
            (home / "sandbox/running/holder").mkdir()
        when = home.stat().st_mtime - hours * 3600
        os.utime(home / "sandbox" / name, (when, when))
    cache_layers.sweep(home.glob("sandbox/*/caches"))
    assert {path.parent.name for path in home.glob("sandbox/*/caches")} == {"new", "running"}
