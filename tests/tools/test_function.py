import asyncio
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest

from tests.tools.caller import Caller
from treadle.core.errors import ToolError, UnknownOutcome, UsageError
from treadle.tools.function import tool


@dataclass
class Target:
    host: str


@tool
def deploy(target: Target, stage: Literal["test", "live"], title: Annotated[int, "how many"] = 1):
    """Ships the build."""
    return {"host": target.host, "stage": stage, "title": title}


def test_the_model_is_shown_the_name_docstring_and_signature():
    assert (deploy.spec.name, deploy.spec.description) == ("deploy", "Ships the build.")
    assert deploy.spec.parameters == {
        "type": "object",
        "properties": {
            "target": {
                "type": "object",
                "properties": {"host": {"type": "string"}},
                "required": ["host"],
            },
            "stage": {"enum": ["live", "test"], "type": "string"},
            "title": {"type": "integer", "description": "how many", "default": 1},
        },
        "required": ["target", "stage"],
    }


async def test_the_model_and_python_can_both_call_it(project):
    outcome = await Caller(project)(deploy, target={"host": "h"}, stage="live")
    assert outcome.text == '{"host":"h","stage":"live","title":1}'
    assert deploy(Target("h"), "test", 2)["title"] == 2


async def test_an_async_function_keeps_a_default_that_is_not_json(project):
    @tool
    async def where(folder=Path("/srv")):
        return folder.name

    assert (await Caller(project)(where)).text == "srv"


async def test_a_blocking_function_leaves_the_event_loop_free(project):
    loop, ran = asyncio.get_running_loop(), threading.Event()

    @tool
    def wait():
        loop.call_soon_threadsafe(ran.set)
        return ran.wait(60)

    assert (await Caller(project)(wait)).text == "true"


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (ToolError("no such stage"), "no such stage"),
        (KeyError("x"), "KeyError: 'x'"),
        (SystemExit(2), "SystemExit: 2"),
        (StopIteration(), "RuntimeError: the function raised StopIteration"),
    ],
)
async def test_an_exception_becomes_the_result(project, error, said):
    @tool
    def fail():
        raise error

    outcome = await Caller(project)(fail)
    assert (outcome.text, outcome.is_error) == (said, True)


async def test_a_result_is_bounded_and_valid_text(project):
    @tool
    def flood():
        return "\udcff" + "x" * 99_999

    text = (await Caller(project)(flood)).text
    assert text.encode().endswith(b"[Only the first 50,000 of 100,000 characters are shown.]")


async def test_only_a_harmless_function_is_called_again_after_a_crash(project):
    calls = []

    def send():
        calls.append("sent")

    with pytest.raises(UnknownOutcome):
        await tool(send).recover(*await Caller(project).plan(tool(send)))
    assert calls == []
    for harmless in (tool(read_only=True)(send), tool(idempotent=True)(send)):
        await harmless.recover(*await Caller(project).plan(harmless))
    assert calls == ["sent", "sent"]


def variadic(*hosts): ...
def opaque(lock: threading.Event): ...
def undefined(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize("function", [variadic, opaque, undefined, lambda: None])
def test_a_function_that_cannot_be_a_tool_is_refused_when_it_is_defined(function):
    with pytest.raises(UsageError, match="cannot be a tool"):
        tool(function)
