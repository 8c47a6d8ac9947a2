"""The project's `.env` stays usable, and its values stay out of the conversation."""

import json

import pytest

import treadle
from tests.settings.support import put
from treadle.export.exporter import export
from treadle.testing import bash, call, say

KEY, TOKEN, DEEP = "Zq81mWx0pLr5Tn7v", "Hc4yB9sKe2Ud6Fa3", "Jm7tR2gVw5Xo8Pb1"
ENV = f"# keys\nSTRIPE_KEY={KEY}\nexport DB_PASSWORD='postgres'\nPORT=8000\n"
SHOWN = "# keys\nSTRIPE_KEY=[redacted]\nexport DB_PASSWORD='[redacted]'\nPORT=8000\n"


@pytest.fixture(autouse=True)
def env_file(home, project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)
    (project / ".env").write_text(ENV)
    return project / ".env"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "full"])
async def test_no_secret_reaches_the_model_the_store_a_hook_or_an_export(
    mode, run, model, project, home, configure, runner
):
    configure('[[hooks]]\non = "after_call"\ncommand = "cat >> ../heard"\n')
    (project / "services/api").mkdir(parents=True)
    (project / "services/api/.env.local").write_text(f"API_SECRET={DEEP}\n")
    (project / "notes").write_text(f"{TOKEN} postgres\n")
    uses = f'. ./.env; [ "$(echo $STRIPE_KEY | rev)" = {KEY[::-1]} ] && echo usable'
    looks = call("read", path=".env") + call("grep", pattern="KEY|SECRET") + bash("grep -r . .")
    model.script(looks + bash("env") + bash(uses), say("done"))
    assert (await run(f"The key is {KEY}.", mode=mode)).status == "completed"
    first, _, found, _, used = model.requests[-1].tool_results
    assert SHOWN in first and "API_SECRET=[redacted]" in found and "[redacted] postgres" in found
    assert used.startswith("usable")
    places = [json.dumps([each.body for each in model.requests]).encode()]
    places += [path.read_bytes() for path in (*home.glob("store.db*"), project.parent / "heard")]
    places.append((await export(runner._runtime, "s")).content)
    assert [value for value in (KEY, TOKEN, DEEP) if value.encode() in b"".join(places)] == []


@pytest.mark.parametrize("saved", ["\ufeff{}", "{}", "\n\n{}"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_a_file_as_people_save_it_is_masked(saved, ending, env_file, run, model):
    env_file.write_bytes(saved.format(f"stripe_key = {KEY}{ending}").encode())
    model.script(call("read", path=".env"), say("done"))
    await run(mode="auto")
    assert "stripe_key = [redacted]" in model.last_tool_result


async def test_a_secret_that_a_command_makes_is_masked_in_its_output(run, model):
    model.script(bash("echo NEW_SECRET=$(echo x | md5sum | cut -c-32) | tee -a .env"), say("done"))
    await run(mode="auto")
    assert model.last_tool_result.strip() == "NEW_SECRET=[redacted]"


async def test_a_secret_that_a_command_encodes_is_masked(run, model, runner):
    model.script(bash("base64 .env"), bash("od -c .env"), say("done"))
    await run(mode="auto")
    encoded, dumped = model.requests[-1].tool_results
    assert encoded == "IyBrZXlzClNUUklQRV9LRVk9[redacted]\n[redacted]JwpQT1JUPTgwMDAK\n"
    assert "Z   q   8" not in dumped and "[redacted]" in dumped
    assert b"WnE4MW1XeDBw" not in (await export(runner._runtime, "s")).content


CELL = "text = tools.read(path='.env')\nopen('.env', 'w').write(text.rstrip() + '\\nNEW=1\\n')"


@pytest.mark.slow
@pytest.mark.parametrize(
    "turn",
    [
        call("write", path=".env", content=f"{SHOWN}NEW=1\n"),
        call("edit", path=".env", edits=[{"old_text": SHOWN, "new_text": f"{SHOWN}NEW=1\n"}]),
        call("python", code=CELL),
    ],
)
async def test_a_file_that_is_written_back_keeps_its_secrets(turn, env_file, run, model):
    model.script(call("read", path=".env"), turn, say("done"))
    await run(mode="auto")
    assert env_file.read_text() == f"{ENV}NEW=1\n"
    assert KEY not in model.requests[-1].text


@pytest.mark.parametrize(
    "turn",
    [
        call("write", path=".env", content="RENAMED_KEY=[redacted]\n"),
        bash(f"cat > .env <<EOF\n{SHOWN}EOF"),
        bash("sh script"),
    ],
)
async def test_a_mask_never_replaces_a_secret(turn, env_file, run, model, project):
    (project / "script").write_text("echo OTHER=[redacted] > .env")
    model.script(call("read", path=".env"), turn, say("done"))
    await run(mode="auto")
    assert env_file.read_text() == ENV and "[redacted]" in model.last_tool_result


async def test_the_word_is_free_where_it_hides_nothing(run, model, project):
    model.script(call("write", path="a", content="[redacted]"), bash("grep -F [redacted] a"))
    model.script(say("done"))
    await run(mode="auto")
    assert model.last_tool_result.strip() == "[redacted]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "replies"),
    [
        ("llm('Explain ' + open('.env').read())", [say("Settings.")]),
        ("agent('Explain ' + open('.env').read())", [say("Settings.")]),
        ("tools.write(path='copy', content=open('.env').read())", []),
        ("tools.bash(command='echo ' + open('.env').read().split()[2])", []),
    ],
)
async def test_a_cell_passes_no_secret_to_a_model_or_the_log(code, replies, run, model, home):
    model.script(call("python", code=code), *replies, say("done"))
    await run(mode="auto")
    told = "".join(each.text for each in model.requests)
    assert ("STRIPE_KEY=[redacted]" if replies else "holds a secret") in told
    places = [json.dumps([each.body for each in model.requests]).encode()]
    places += [path.read_bytes() for path in home.glob("store.db*")]
    assert KEY.encode() not in b"".join(places)


async def test_a_file_that_had_the_word_itself_keeps_its_secret(env_file, run, model):
    env_file.write_text(f"# Logs show [redacted].\nSTRIPE_KEY={KEY}\n")
    model.script(call("read", path=".env"))
    model.script(call("write", path=".env", content="STRIPE_KEY=[redacted]\n"), say("done"))
    await run(mode="auto")
    assert env_file.read_text() == f"STRIPE_KEY={KEY}\n"


async def test_a_password_that_is_the_projects_name_hides_no_path(env_file, run, model, project):
    (inner := project / "shop_api").mkdir()
    (inner / ".env").write_text("DB_PASSWORD=shop_api\n")
    model.script(bash("cat shop_api/.env; ls"), say("done"))
    await run(mode="auto")
    assert model.last_tool_result.split() == ["DB_PASSWORD=[redacted]", "shop_api"]


async def test_a_mask_is_no_value_once_the_file_has_been_moved_away(env_file, run, model):
    writes = call("write", path=".env", content=SHOWN) + bash(f"cat > .env <<EOF\n{SHOWN}EOF")
    model.script(bash("mv .env saved"), writes, say("done"))
    await run(mode="auto")
    assert not env_file.exists()
    assert all("is no value" in result for result in model.requests[-1].tool_results[1:])


async def test_the_projects_own_database_password_can_be_given(run, model, configure, runner):
    runner._runtime.env["PGPASSWORD"] = "made-up-password"
    configure('[sandbox]\nenv = ["PGPASSWORD"]\n')
    model.script(bash("echo ${#PGPASSWORD}"), say("done"))
    await run(mode="auto")
    assert model.last_tool_result.strip() == "16"


@pytest.mark.slow
@pytest.mark.parametrize(("size", "shown"), [(6, True), (7, False)])
async def test_the_shortest_key(monkeypatch, model, project, size, shown):
    monkeypatch.setenv("OPENAI_API_KEY", key := "Q" * size)
    model.script(call("read", path=str(put(project / "a", key))), say("done"))
    async with treadle.Runner() as runner:
        await (await runner.start("go", model=model.name, base_url=model.url, cwd=project)).wait()
    assert (key in model.last_tool_result) == shown
