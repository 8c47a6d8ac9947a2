import msgspec
import pytest

from tests.tools.caller import Caller
from treadle.core.errors import ToolError
from treadle.tools.ask import Ask
from treadle.tools.edit import EditTool
from treadle.tools.read import Read
from treadle.tools.write import WriteTool


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "missing required field `path`"),
        ('{"name": "a"}', "unknown field `name`.* are: path, offset\\?, limit"),
        ('{"path": "a", "limit": 0}', ">= 1"),
        ('{"path": "a" oops', "not valid JSON"),
        ('{"path": "\\ud800"}', "not valid JSON"),
        ("[]", "Expected `object`"),
    ],
)
def test_bad_arguments_are_explained(arguments, said):
    with pytest.raises(ToolError, match=said):
        Read().parse(arguments)


def test_a_quoted_number_and_a_null_are_accepted():
    args = Read().parse('{"path": "a", "offset": "3", "limit": null}')
    assert (args.offset, args.limit) == (3, None)


def test_the_file_tools_add_little_to_each_request():
    assert len(msgspec.json.encode([Read().spec, WriteTool().spec, EditTool().spec])) < 1500


async def test_ask_plans_a_question_and_runs_alone(project):
    _, intent, _ = await Caller(project).plan(Ask(), question="Which?", options=["a", "b"])
    assert (intent.action.question, intent.action.options) == ("Which?", ("a", "b"))
    assert not Ask().concurrent
