import pytest

from treadle.core.errors import UsageError
from treadle.settings.spec import read_schema, read_spec
from treadle.testing import say

SPEC = """\
prompt = "count them"
schema = "count.json"
cwd = "../project"
until = ["true"]
max_steps = 5
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/count.json").write_text('{"type": "integer"}')
    return tmp_path / "specs"


@pytest.mark.parametrize(
    "text",
    [SPEC, "\ufeff" + SPEC.replace("\n", "\r\n\r\n"), SPEC.replace("schema", "Schema")],
)
def test_a_spec_has_the_schema_itself_and_paths_from_its_own_folder(folder, text):
    (folder / "run.toml").write_bytes(text.encode())
    spec = read_spec(folder / "run.toml")
    assert spec.options == {"schema": {"type": "integer"}, "until": ["true"], "max_steps": 5}
    assert (spec.prompt, spec.cwd) == ("count them", str(folder / "../project"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('untill = "true"', "Did you mean until"),
        ('schema = "gone.json"', "cannot read .*gone.json"),
        ('timeout = "soon"', "run.toml: timeout"),
        ("prompt = 3", "Expected `str`"),
        ("prompt = ", "not valid TOML"),
    ],
)
def test_a_bad_spec_names_its_fault(folder, text, complaint):
    (folder / "run.toml").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        read_spec(folder / "run.toml")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{\n"type": "object",\n}', "line [23]"),
        ("[]", "not a JSON Schema"),
        ('{"type": "object", "type": "array"}', "set twice"),
        ('{"maximum": NaN}', "not a JSON number"),
    ],
)
def test_a_bad_schema_file_names_its_fault(folder, text, complaint):
    (folder / "count.json").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        read_schema(folder / "count.json")


@pytest.mark.slow
def test_flags_beat_a_spec(agent, model, folder):
    (folder / "run.toml").write_text(SPEC.replace('"true"', '"false"'))
    model.script(say("7"))
    flags = ("-m", model.name, "--base-url", model.url, "--mode", "full", "--until", "true")
    assert agent.cli("run", "--spec", folder / "run.toml", *flags).out == "7\n"
    assert model.requests[0].first.startswith("count them\n")
    assert "there is no PROMPT" in agent.cli("run").err


def test_a_specs_input_starts_from_its_own_folder(folder):
    (folder / "run.toml").write_text('input = ["log", "-"]')
    assert read_spec(folder / "run.toml").options == {"input": [str(folder / "log"), "-"]}
