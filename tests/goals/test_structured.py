import dataclasses
import json
from typing import TypedDict

import msgspec
import pytest

import treadle
from treadle.runtime.schemas import check_schema
from treadle.testing import say

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@dataclasses.dataclass
class Even:
    count: int

    def __post_init__(self):
        if self.count % 2:
            raise ValueError("the count must be even")


class Counted(msgspec.Struct):
    count: int


class Tally(TypedDict):
    count: int


async def test_an_answer_is_repaired_and_comes_back_as_bare_json(run, runner, model):
    model.script(say("Two."), say('{"count": "2"}'), say('Here:\n```json\n{"count": 2}\n```'))
    result = await run(schema=SCHEMA)
    assert json.loads(result.text) == result.value == result.to_dict()["value"] == {"count": 2}
    assert '"required":["count"]' in model.requests[0].system
    assert "not one JSON value" in model.requests[1].last
    assert "at $.count: '2' is not of type 'integer'" in model.requests[2].last
    again = await runner.resume("s", output_type=Counted)
    assert (await again.wait()).value == Counted(2)


async def test_repair_is_bounded(run, model):
    model.script(say("{}"), say("NaN"), say("[" * 100_000), say("{}"))
    result = await run(schema=SCHEMA)
    assert (result.status, result.value) == ("failed", None)
    assert "'count' is a required property" in result.text


@pytest.mark.parametrize(("kind", "value"), [(Counted, Counted(2)), (Tally, {"count": 2})])
async def test_an_output_type_gives_a_value_of_that_type(run, model, kind, value):
    model.script(say('{"count": 2}'))
    assert (await run(output_type=kind)).value == value


async def test_a_types_own_validation_is_repaired_too(run, model):
    model.script(say('{"count": 1}'), say('{"count": 2}'))
    assert (await run(output_type=Even)).value == Even(2)
    assert "must be even" in model.requests[1].last


@pytest.mark.slow
async def test_a_pydantic_model_is_an_output_type(run, model):
    pydantic = pytest.importorskip("pydantic")
    kind = pydantic.create_model("Count", count=(int, pydantic.Field(gt=1)))
    model.script(say('{"count": 1}'), say('{"count": 2}'))
    result = await run(output_type=kind)
    assert (result.value, result.to_dict()["value"]) == (kind(count=2), {"count": 2})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"output_type": complex}, "cannot be an output_type"),
        ({"output_type": Counted, "schema": SCHEMA}, "Give one"),
        ({"schema": {"type": "text"}}, r"at \$.type"),
    ],
)
async def test_an_unusable_type_or_schema_starts_no_run(start, runner, options, complaint):
    with pytest.raises(treadle.UsageError, match=complaint):
        await start(**options)
    assert await runner.sessions() == []


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"name": "string"}, "every answer would pass"),
        ({"items": {"$ref": "#/$defs/missing"}}, "not in it"),
        ({"items": {"$ref": "other.json"}}, "Nothing is fetched"),
        ({"items": {"Required": ["a"]}}, "Write required"),
        ({"type": "OBJECT"}, "is not one of"),
        ({"$ref": "#"}, "defined by itself"),
        ({"pattern": "("}, "not valid JSON Schema"),
        ({"$schema": [], "type": "object"}, "not valid JSON Schema"),
        ({"enum": ["x" * 300_000]}, "over the limit"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, complaint):
    with pytest.raises(treadle.UsageError, match=complaint):
        check_schema(schema)


@pytest.mark.slow
@pytest.mark.parametrize(("wrong", "status"), [(3, "completed"), (4, "failed")])
async def test_the_repairs_of_an_answer(run, model, wrong, status):
    model.script(*[say("no")] * wrong, say("1"))
    assert (await run(schema={"type": "integer"})).status == status
