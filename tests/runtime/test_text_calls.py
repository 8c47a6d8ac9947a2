# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.runtime.text_calls import FORMS, is_call

TOOLS = ("bash", "read", "write")
ARGS = '{"command": "ls"}'
OBJECT = f'{{"name": "bash", "arguments": {ARGS}}}'
QWEN = "<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>"
INVOKE = '<invoke name="bash">\n<parameter name="command">ls</parameter>\n</invoke>'

MARKED = [
    f"<tool_call>\n{QWEN}\n</tool_call>",
    f"{QWEN}\n</tool_call>",
    f"<seed:tool_call>{QWEN}</seed:tool_call>",
    f"<function=bash>{ARGS}</function>",
    f"<tool_call>\n{OBJECT}\n</tool_call>",
    f'<tool_call>{{"arguments": {ARGS}, "name": "bash"}}</tool_call>',
    f"<|tool_call|>[{OBJECT}]",
    f"<TOOLCALL>[{OBJECT}]</TOOLCALL>",
    f'<|START_ACTION|>[{{"tool_name": "bash", "parameters": {ARGS}}}]<|END_ACTION|>',
    "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    INVOKE,
    f"<function_calls>\n{INVOKE}\n</function_calls>",
    f"<minimax:tool_call>\n{INVOKE}\n</minimax:tool_call>",
    '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="bash">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>',
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>bash<｜tool▁sep｜>{ARGS}<｜tool▁call▁end｜>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>bash\n"
    f"```json\n{ARGS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0"
    f"<|tool_call_argument_begin|>{ARGS}<|tool_call_end|><|tool_calls_section_end|>",
    '<|open|>toolscall tool="bash" index="1"<|sep|><|close|>call<|sep|>',
    f"[TOOL_CALLS]bash[ARGS]{ARGS}",
    f"[TOOL_CALLS] [{OBJECT}]",
    f'<|python_tag|>{{"name": "bash", "parameters": {ARGS}}}<|eom_id|>',
    '<|python_start|>[bash(command="ls")]<|python_end|>',
    f"<|start|>assistant<|channel|>commentary to=functions.bash<|message|>{ARGS}<|call|>",
    f"commentary to=functions.bash json{ARGS}",
    '<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|>',
    'print(default_api.bash(command="ls"))',
]
BARE = [
    OBJECT,
    f"[{OBJECT}]",
    f"{OBJECT}\n{OBJECT}",
    f'{{"type": "function", "name": "bash", "parameters": {ARGS}}}',
    f'{{"tool_calls": [{{"function": {OBJECT}}}]}}',
    f"```json\n{OBJECT}\n```",
    f"I'll list the files:\n\n```json\n{OBJECT}\n```",
    f"First the files.\n{OBJECT}",
    '[bash(command="ls")]',
    "<tool_call><function=bash>…",
    "Now the file.\n<tool_call>\n<function=write>\n<parameter=content>\n```py\nx = 1",
    "Now the file.\n<function=write>\n<parameter=content>\n    x = `1`\n</parameter></function>",
]


@pytest.mark.slow
@pytest.mark.parametrize("text", MARKED + BARE)
def test_a_call_written_as_text_is_recognised(text):
    assert is_call(text, TOOLS)
    assert is_call("\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n", TOOLS)


@pytest.mark.parametrize("text", MARKED)
def test_a_call_after_a_few_words_is_recognised(text):
    assert is_call(f"Let me look.\n\n{text}", TOOLS)
    assert is_call(f"Let me look. {text}", TOOLS)
    assert is_call(f"I will run it.\n{text}\nSay if you need more.", TOOLS)
    assert is_call(text.replace("bash", "execute_shell"), TOOLS)


@pytest.mark.parametrize("text", [*MARKED, OBJECT])
def test_an_answer_may_quote_a_call(text):
    assert not is_call(f"The parser now accepts this:\n\n````\n{text}\n````", TOOLS)
    assert not is_call(f"Let me show the form:\n\n````\n{text}\n````", TOOLS)
    assert not is_call(f"That model writes\n{text}\nand the server parses it.", TOOLS)
    assert not is_call(f"It failed on ``{' '.join(text.split())} ``", TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call> is the tag that Qwen opens a call with.",
        "Qwen opens a call with <tool_call><function=bash> and then lists the parameters.",
        '{"name": "shop", "arguments": {}}',
        '{"name": "bash", "version": "5.2"}',
        '{"name": "bash", "description": "Runs a command", "parameters": {}}',
        '{"sample": "<tool_call><function=bash></function></tool_call>"}',
        "[print(x)]",
        "[" * 5000,
    ],
)
def test_other_answers_are_no_calls(text):
    assert not is_call(text, TOOLS)


def test_json_that_was_asked_for_is_an_answer():
    assert not is_call(OBJECT, TOOLS, wants_json=True)
    assert not is_call(f"```json\n{OBJECT}\n```", TOOLS, wants_json=True)
    assert is_call(MARKED[0], TOOLS, wants_json=True)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_has_a_sample(name, monkeypatch):
    monkeypatch.delitem(FORMS, name)
    assert not all(is_call(text, TOOLS) for text in MARKED)


@given(st.lists(st.sampled_from([*MARKED, *BARE, "`", "\n", "{", "word "]), max_size=5))
def test_whatever_is_fenced_and_then_explained_is_no_call(pieces):
    assert not is_call(f"An example:\n~~~\n{''.join(pieces)}\n~~~\nThat is its form.", TOOLS)
