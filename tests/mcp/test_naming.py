import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.mcp.catalog import name_of, parameters_from

names = st.text("a_-.é ", max_size=4) | st.text("a._", min_size=60, max_size=70)


@given(st.lists(st.tuples(names, names), unique=True, max_size=8))
def test_distinct_tools_get_distinct_legal_names(pairs):
    made = {name_of(server, tool) for server, tool in pairs}
    assert len(made) == len(pairs)
    assert all(re.fullmatch(r"mcp__[\w-]{1,59}", name, re.ASCII) for name in made)


def test_branches_at_the_root_become_one_object():
    by_id = {"properties": {"id": {"type": "integer"}, "x": {}}, "required": ["id", "x"]}
    by_name = {"properties": {"id": {"type": "string"}}, "required": ["id"]}
    schema = {"anyOf": [by_id, {"$ref": "#/$defs/n"}], "$defs": {"n": by_name}}
    assert parameters_from(schema) == {
        "type": "object",
        "properties": {"id": {"anyOf": [{"type": "integer"}, {"type": "string"}]}, "x": {}},
        "required": ["id"],
        "$defs": {"n": by_name},
    }


@pytest.mark.parametrize("schema", [{"type": "string"}, {"anyOf": [3]}, {"$ref": "#/nowhere"}])
def test_a_schema_of_no_object_is_refused(schema):
    with pytest.raises(ValueError, match="its "):
        parameters_from(schema)
