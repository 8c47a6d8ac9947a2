"""Claude on Bedrock and Vertex. Every address is on loopback, and any other meets a dead proxy."""

import asyncio
import json
import os
import socket
from pathlib import Path

import pytest

from tests.models.cloud import cloud_before
from tests.models.support import Talk
from treadle.core.content import Usage
from treadle.core.errors import ModelError, UsageError
from treadle.core.grant import Ceiling
from treadle.core.provider import ModelConfig, ProviderConfig
from treadle.models.clouds import base
from treadle.onboarding.doctor import run_checks
from treadle.sessions.caller import CallerResources
from treadle.sessions.start import begin, draft
from treadle.slash.choices import Offer
from treadle.slash.context import CommandContext
from treadle.testing import bash, call, say

RUNTIME, MANTLE = "bedrock/eu.anthropic.claude-sonnet-5-5", "bedrock/anthropic.claude-opus-5-5"
VERTEX = "vertex/claude-sonnet-5-5"
TOKEN, SECRET, SESSION = "ABSK-made-up-0123456789", "made/up+secret0123456789", "made-up-session-1"
KEYS = {"AWS_ACCESS_KEY_ID": "MADEUP1", "AWS_SECRET_ACCESS_KEY": SECRET}


@pytest.fixture
async def cloud(model, monkeypatch, dead_end):
    model.respond(lambda request: say("ok"))
    async with cloud_before(model) as cloud:
        cloud.tokens.add(TOKEN)
        for name, value in {
            "ANTHROPIC_BEDROCK_BASE_URL": cloud.url,
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{cloud.url}/mantle",
            "ANTHROPIC_VERTEX_BASE_URL": f"{cloud.url}/v1",
            "AWS_REGION": cloud.region,
            "HTTP_PROXY": dead_end,
            "HTTPS_PROXY": dead_end,
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        yield cloud


def write(path, text, mode=0o600):
    (path := Path.home() / path).parent.mkdir(exist_ok=True, parents=True)
    path.write_text(text)
    path.chmod(mode)
    return str(path)


def service_account(cloud):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    account = {"type": "service_account", "project_id": "acme", "private_key": pem.decode()}
    account |= {"client_email": "test@example.invalid", "token_uri": f"{cloud.url}/token"}
    return {"GOOGLE_APPLICATION_CREDENTIALS": write("account.json", json.dumps(account))}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["bearer", "signed", "vertex"])
async def test_a_request_is_the_one_that_anthropics_sdk_sends(way, cloud, catalog, monkeypatch):
    import anthropic

    cloud.keys["MADEUP1"] = SECRET, SESSION
    variables = {
        "bearer": {"AWS_BEARER_TOKEN_BEDROCK": TOKEN},
        "signed": KEYS | {"AWS_SESSION_TOKEN": SESSION},
        "vertex": {"CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "acme"},
    }
    for name, value in variables[way].items():
        monkeypatch.setenv(name, value)
    name = "vertex/claude-haiku-4-5@20251001" if way == "vertex" else MANTLE
    beta = {"anthropic-beta": "some-beta-2026-01-01"}
    config = {"vertex": ProviderConfig(key_command=f"echo {TOKEN}", headers=beta)}
    models = catalog(config | {"bedrock": ProviderConfig(headers=beta)}, dict(os.environ))
    await Talk(models.open(name)).step(tier="priority")
    body = {k: v for k, v in cloud.seen[0][2].items() if k != "anthropic_version"}
    if way == "vertex":
        sdk = anthropic.AsyncAnthropicVertex(access_token=TOKEN)
    else:
        sdk = anthropic.AsyncAnthropicBedrockMantle()
    async with sdk:
        body["model"] = name.partition("/")[2]
        assert [event async for event in await sdk.messages.create(**body, extra_headers=beta)]

    def compared(path, headers, body):
        # The SDK speaks a newer version. The stand-in has checked both.
        body = body | {"anthropic_version": "anthropic_version" in body}
        names = ("anthropic-beta", "x-api-key", "x-amz-security-token")
        return path, body, [*map(headers.get, names)], headers["authorization"].split(",")[0]

    ours, theirs = cloud.seen
    assert compared(*ours) == compared(*theirs)


@pytest.mark.parametrize(
    ("name", "env", "url"),
    [
        (RUNTIME, {}, "bedrock-runtime.us-east-1.amazonaws.com/anthropic/v1/messages"),
        (
            MANTLE,
            {"AWS_DEFAULT_REGION": "EU-west-1"},
            "bedrock-mantle.eu-west-1.api.aws/anthropic/",
        ),
        (RUNTIME, {"AWS_PROFILE": "work"}, "bedrock-runtime.ap-south-1."),
        (
            "bedrock/anthropic.claude-x-v1:0",
            {"AWS_REGION": "us-west-2"},
            "bedrock-runtime.us-west-2",
        ),
        (VERTEX, {}, "aiplatform.googleapis.com/v1/projects/-/locations/global/"),
        (VERTEX, {"CLOUD_ML_REGION": "eu"}, "aiplatform.eu.rep.googleapis.com/v1/"),
        (
            VERTEX,
            {"CLOUD_ML_REGION": "eu", "VERTEX_REGION_CLAUDE_5_5_SONNET": "us-east5"},
            "us-east5-aiplatform.googleapis.com/v1/projects/-/locations/us-east5/",
        ),
        ("vertex/claude-haiku-4-5@1", {"VERTEX_REGION_CLAUDE_HAIKU_4_5": "us"}, "aiplatform.us."),
    ],
)
def test_the_address_follows_the_users_variables(name, env, url, catalog):
    write(".aws/config", "\ufeff\r\n[profile work]\r\nRegion = ap-south-1\r\n")
    assert catalog(env=env).open(name)._route.url.startswith(f"https://{url}")


def test_a_region_cannot_name_another_host_and_a_faulty_file_is_named(catalog):
    with pytest.raises(UsageError, match="not the name of a region"):
        catalog(env={"AWS_REGION": "example.invalid/"}).open(RUNTIME)
    write(".aws/credentials", f"aws_secret_access_key = {SECRET}")
    with pytest.raises(UsageError, match=r"cannot read the region from .*credentials") as caught:
        catalog().open(RUNTIME)
    assert SECRET not in str(caught.value)


@pytest.mark.slow
async def test_a_profile_is_read_again_when_its_keys_are_refused(cloud, catalog):
    models = catalog(env=os.environ | {"AWS_PROFILE": "work"})
    talk = Talk(models.open(RUNTIME))
    for id in ("FIRST", "SECOND"):
        cloud.keys = {id: (SECRET + id, None)}
        keys = f"aws_access_key_id = {id}\naws_secret_access_key = {SECRET}{id}"
        write(".aws/credentials", f"[work]\n{keys}")
        assert (await Talk(talk.model).step()).text == "ok"
    assert len(cloud.seen) == 3 and SECRET not in repr(cloud.seen)
    assert {SECRET + "FIRST", SECRET + "SECOND"} <= models.secrets()


@pytest.mark.slow
async def test_googles_token_is_renewed_before_it_expires(cloud, catalog):
    models = catalog(env=os.environ | service_account(cloud))
    for cloud.lifetime in (60, 3600, 3600):
        assert (await Talk(models.open(VERTEX)).step()).text == "ok"
    assert (len(cloud.issued), len(cloud.seen)) == (2, 3)
    assert set(cloud.issued) <= models.secrets()


@pytest.mark.slow
async def test_gcloud_serves_where_there_are_no_default_credentials(cloud, catalog):
    said = {
        "configuration": {"properties": {"core": {"project": "acme"}}},
        "credential": {"access_token": TOKEN, "token_expiry": "2999-01-01T00:00:00Z"},
    }
    script = f"#!/bin/sh\n[ \"$1 $2\" = 'config config-helper' ] && echo '{json.dumps(said)}'"
    path = os.path.dirname(write("bin/gcloud", script, 0o700))
    assert (await Talk(catalog(env=os.environ | {"PATH": path}).open(VERTEX)).step()).text == "ok"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "advice"), [(RUNTIME, "aws sso login"), (VERTEX, "gcloud auth")])
async def test_for_loopback_no_metadata_service_is_asked(name, advice, cloud, catalog, monkeypatch):
    for variable in base.NO_METADATA:
        monkeypatch.delenv(variable)
    with socket.create_server(("127.0.0.1", 0)) as metadata:
        at = f"127.0.0.1:{metadata.getsockname()[1]}"
        env = os.environ | {"GCE_METADATA_IP": at, "GCE_METADATA_HOST": at}
        env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://{at}"
        with pytest.raises(ModelError, match=advice):
            await Talk(catalog(env=env).open(name)).step()
        metadata.setblocking(False)
        with pytest.raises(BlockingIOError):
            metadata.accept()


async def test_a_run_with_few_variables_keeps_the_runners_programs_and_bans(catalog, monkeypatch):
    said = '{"error": "$(command -v gcloud) $NO_GCE_CHECK $AWS_EC2_METADATA_DISABLED"}'
    monkeypatch.setattr(base, "SIGN_IN", ("/bin/sh", "-c", f"cat <<END\n{said}\nEND"))
    with pytest.raises(ModelError, match="tests/stand_ins/gcloud true true"):
        await Talk(catalog().open(VERTEX)).step()


async def test_throttling_is_waited_out_and_an_overflow_is_known(cloud, catalog):
    talk = Talk(catalog(env=os.environ | {"AWS_BEARER_TOKEN_BEDROCK": TOKEN}).open(RUNTIME))
    cloud.failures = [
        (429, {"message": "Too many tokens, please wait before trying again."}),
        (429, [{"error": {"status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded for x"}}]),
        (400, {"message": "Input is too long for requested model."}),
        (403, {"Message": f"{TOKEN} is not authorized"}),
    ]
    with pytest.raises(ModelError) as caught:
        await talk.step()
    assert (caught.value.fault, len(talk.retries)) == ("overflow", 2)
    with pytest.raises(ModelError, match=r"403: \[redacted\] is not authorized"):
        await talk.step()


@pytest.mark.parametrize(
    ("name", "region", "dollars"),
    [
        ("bedrock/global.anthropic.claude-sonnet-5-5", "", 1),
        (RUNTIME, "", 1.1),
        ("bedrock/anthropic.claude-sonnet-5-5", "", 1.1),
        (VERTEX, "", 1),
        (VERTEX, "us-east5", 1.1),
    ],
)
async def test_a_regional_model_costs_more_than_anthropics(name, region, dollars, catalog):
    models = catalog(env={"CLOUD_ML_REGION": region, "ANTHROPIC_API_KEY": TOKEN})
    usage = Usage(9000, 4000, 100, cache_write_tokens=2000)
    usual, info = [await models.open(n).info() for n in ("anthropic/claude-sonnet-5-5", name)]
    assert info.cost(usage) == pytest.approx(usual.cost(usage) * dollars)
    assert info.context_window == usual.context_window


def test_credentials_that_are_for_other_work_choose_no_default(catalog):
    env = KEYS | {"HF_TOKEN": TOKEN, "AWS_BEARER_TOKEN_BEDROCK": TOKEN, "AWS_PROFILE": "work"}
    env |= {"ANTHROPIC_VERTEX_PROJECT_ID": "acme"}
    with pytest.raises(UsageError, match="no model is named"):
        catalog(env=env).default()
    env["CLAUDE_CODE_USE_VERTEX"] = "1"
    assert catalog(env=env).default() == VERTEX
    assert (
        catalog({"ollama": ProviderConfig(models={"q": ModelConfig()})}, env).default()
        == "ollama/q"
    )


@pytest.mark.parametrize(
    ("region", "prefix", "geography"),
    [
        ("eu-central-1", "", "eu"),
        ("us-west-2", "mars", "us"),
        ("us-west-2", "Global", "global"),
        ("us-gov-west-1", "global", "us-gov"),
        ("ap-northeast-1", "jp", "jp"),
        ("sa-east-1", "", "global"),
        ("no region", "", "global"),
    ],
)
def test_bedrocks_default_stays_where_claude_code_keeps_it(catalog, region, prefix, geography):
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": region}
    models = catalog(env=env | {"ANTHROPIC_BEDROCK_REGION_PREFIX": prefix})
    (row,) = (row for row in models.provider_rows() if row.provider == "bedrock")
    assert models.default() == row.default == f"bedrock/{geography}.anthropic.claude-sonnet-5-5"


async def test_a_users_own_provider_named_vertex_stays_theirs(catalog, model):
    model.script(say("ok"))
    own = ProviderConfig("google", model.url, key_command="echo x", key_header="Authorization")
    await Talk(catalog({"vertex": own}).open("vertex/gemini-x")).step()
    assert model.requests[0].path == "/v1/models/gemini-x:streamGenerateContent"


@pytest.mark.slow
async def test_each_cloud_lists_its_claudes(cloud, catalog):
    def profile(id, status="ACTIVE"):
        return {"inferenceProfileId": id, "status": status}

    cloud.keys["MADEUP1"] = SECRET, None
    cloud.pages = [
        {"inferenceProfileSummaries": [profile("eu.amazon.nova-v1:0")], "nextToken": "a/b+c="},
        {"inferenceProfileSummaries": [profile(RUNTIME.partition("/")[2])]},
        {
            "publisherModels": [
                {"name": "publishers/anthropic/models/claude-x", "versionId": "20250101"}
            ]
        },
    ]
    models = catalog(env=os.environ | KEYS | service_account(cloud))
    assert [(row.model, row.price_from) for row in await models.served("bedrock")] == [
        (RUNTIME, "table")
    ]
    assert [row.model for row in await models.served("vertex")] == ["vertex/claude-x@20250101"]


@pytest.mark.slow
@pytest.mark.parametrize("on_bedrock", [True, False])
async def test_aws_keys_are_kept_from_the_commands_of_a_run_on_bedrock_alone(
    on_bedrock, cloud, model, agent, monkeypatch, home
):
    cloud.keys["MADEUP1"] = SECRET, None
    for name, value in (KEYS | {"HF_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    model.script(bash("echo aws=$AWS_SECRET_ACCESS_KEY hf=$HF_TOKEN"), say("done"))
    flags = ["-m", RUNTIME, "--base-url", f"{cloud.url}/anthropic"] if on_bedrock else []
    assert (await asyncio.to_thread(agent.run, "go", *flags)).status == "completed"
    assert f"aws={'' if on_bedrock else '[redacted]'} hf=[redacted]" in model.last_tool_result
    assert not [
        p
        for p in home.rglob("*")
        if p.is_file() and SECRET.encode() in p.read_bytes() and "jobs" not in p.parts
    ]


@pytest.fixture
def signs_in(monkeypatch, tmp_path):
    """The file that appears if a cloud's credentials are looked for. None are found."""
    monkeypatch.setattr(base, "SIGN_IN", ("/bin/sh", "-c", f"touch {tmp_path}/asked"))
    for name, value in (KEYS | {"HF_TOKEN": TOKEN, "GOOGLE_CLOUD_PROJECT": "acme"}).items():
        monkeypatch.setenv(name, value)
    return tmp_path / "asked"


@pytest.mark.slow
async def test_the_agent_cannot_bring_in_an_account_that_is_for_other_work(signs_in, results_of):
    cells = [f"llm('hi', model='{VERTEX}')", f"agent('hi', model='{RUNTIME}')"]
    calls = [call("python", code=code) for code in cells]
    calls.append(call("agent", task="hi", model=MANTLE))
    for result in await results_of(*calls):
        assert "the user has not chosen" in result
    assert not signs_in.exists()


def test_an_account_is_for_models_once_the_user_says_so(catalog):
    names = (RUNTIME, VERTEX, "HuggingFace/o/m")
    env = KEYS | {"HF_TOKEN": TOKEN, "AWS_PROFILE": "work", "GOOGLE_CLOUD_PROJECT": "acme"}
    assert all(map(catalog(env=env).is_for_other_work, names))
    env |= {"AWS_BEARER_TOKEN_BEDROCK": TOKEN, "CLAUDE_CODE_USE_VERTEX": "1"}
    assert not any(map(catalog({"huggingface": ProviderConfig()}, env).is_for_other_work, names))


@pytest.mark.slow
async def test_no_credentials_are_sought_for_a_cloud_that_is_not_chosen(signs_in, runtime, project):
    offer = Offer(CommandContext(runtime, project, None, {}), None)
    assert offer.in_use == []
    await run_checks(runtime, project)
    assert not signs_in.exists()


@pytest.mark.slow
async def test_a_child_on_another_provider_gets_no_more_keys_than_its_parent(
    cloud, model, configure, project, runtime
):
    cloud.keys["MADEUP1"] = SECRET, None
    configure(f'[providers.own]\nbase_url = "{model.url}"')
    turns = iter(
        [call("agent", task="look", model="own/m"), bash("echo aws=$AWS_SECRET_ACCESS_KEY.")]
    )
    model.respond(lambda request: next(turns, say("done")))
    caller, options = CallerResources(env=os.environ | KEYS), {"model": RUNTIME, "mode": "full"}
    run = await draft(runtime, "go", "s", project, options, caller)
    run = run._replace(settings=run.settings.narrow(Ceiling(withheld=("GH_*",))))
    await (await begin(runtime, run)).left()
    assert model.requests[2].model == "m" and "aws=." in model.requests[2].tool_results[-1]
