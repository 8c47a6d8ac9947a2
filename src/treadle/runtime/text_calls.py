"""Recognises a tool call that a model wrote as text, where no server made a call of it.

A model stops once it has made a call. So a reply is one if it begins with a call or ends in one,
and it only quotes one that stands in code or has prose on both sides that announces no action.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import msgspec


class Form(NamedTuple):
    """How one family of models writes a call. The only group of `opening` is the tool's name."""

    opening: str
    closing: str


NAME = r"(?:functions\.)?([\w.-]{1,128})"
JSON_NAME = rf'\[?\s*\{{(?:[^\n]{{0,2000}}?)\s*"(?:name|tool_name)"\s*:\s*"{NAME}"'
JSON_END = r"\}(?:\s*\])?"

FORMS = {
    "Qwen Coder, Seed, Llama 3.1": Form(
        rf"(?:<(?:seed:)?tool_call>\s*)?<function=\s*{NAME}", r"</function>|</(?:seed:)?tool_call>"
    ),
    "Hermes, Qwen, Granite, Nemotron, Command": Form(
        rf"<\|?(?:tool_?calls?|function_call|START_ACTION)\|?>\s*{JSON_NAME}",
        rf"</[\w]+>|{JSON_END}",
    ),
    "GLM": Form(rf"<tool_call>\s*{NAME}\s*(?=<arg_key>|</tool_call>|[{{(])", r"</tool_call>"),
    "Claude, MiniMax, DeepSeek V3.2": Form(
        rf"(?:<[\w:|]{{0,20}}(?:function|tool)_calls?>\s*)?<[\w:|]{{0,20}}invoke name=\"{NAME}",
        r"</[\w:|]{0,20}invoke>",
    ),
    "DeepSeek V3": Form(
        rf"(?:<\|tool▁calls▁begin\|>\s*)?<\|tool▁call▁begin\|>\s*(?:function<\|tool▁sep\|>)?{NAME}",
        r"<\|tool▁call▁end\|>",
    ),
    "Kimi K2": Form(
        rf"(?:<\|tool_calls_section_begin\|>\s*)?<\|tool_call_begin\|>\s*{NAME}",
        r"<\|tool_call_end\|>",
    ),
    "Kimi K3": Form(rf"<\|open\|>\w{{0,8}}call tool=\"{NAME}", r"<\|close\|>\w+<\|sep\|>"),
    "Mistral": Form(rf"\[TOOL_CALLS\]\s*{NAME}(?=\[ARGS\]|\[CALL_ID\]|\{{)", JSON_END),
    "Mistral 7B, Llama 3": Form(rf"(?:\[TOOL_CALLS\]|<\|python_tag\|>)\s*{JSON_NAME}", JSON_END),
    "Llama 4, LFM": Form(
        rf"<\|(?:python_tag|python_start|tool_call_start)\|>\s*\[?{NAME}\(", r"\)\]?"
    ),
    "harmony": Form(
        r"(?:<\|start\|>assistant ?)?(?:<\|channel\|>)?(?:(?:assistant)?(?:commentary|analysis) )?"
        rf"to=(?=functions\.){NAME}(?=[^{{]{{0,80}}\{{)",
        JSON_END,
    ),
    "Gemma": Form(rf"<(?:\|tool_call|start_function_call)>\s*call:{NAME}", JSON_END),
    "Gemini": Form(rf"(?:tool_code\s+)?print\(default_api\.{NAME}\(", r"\)\)"),
}
# With no markup, it takes the name of one of the session's tools to make a call of these.
PYTHON_LIST = rf"\[{NAME}\((?:\w+=.*)?\)\]"
NAME_KEYS = ("name", "tool", "tool_name", "function")
ARGUMENT_KEYS = {"arguments", "parameters", "args", "input"}
WRAPPER_KEYS = ("tool_calls", "tool_call", "function_call", "function")

# DeepSeek's tokens have it where others have the plain one.
WIDE_BAR = "\N{FULLWIDTH VERTICAL LINE}"
FENCE = r"(?ms)^[ \t]*(`{3,}|~{3,})[^\n`]*\n(.*?)(?:^[ \t]*\1(?!\w)|\Z)"
QUOTED = r"(?m)``.+?``|`[^`\n]+`|^>.*|^(?: {4}|\t).*"
TAGS = r"(?:\s*<[^<>\s]{1,40}>)*\s*"
# What tells a call in a code block from an example in one.
INTENT = r"(?i)\b(?:I'll|I will|I need to|I'm going to|let me|let's) (?!show|explain|give|illustr)"


def is_call(text: str, tools: Collection[str], *, wants_json: bool = False) -> bool:
    """Whether the text is a call. With `wants_json`, any reply that is JSON is an answer."""
    text = text.replace("\r\n", "\n").replace(WIDE_BAR, "|").strip("\ufeff \t\n")
    fences = list(re.finditer(FENCE, text))
    if fences and fences[-1].end() == len(text):
        before, code = text[: fences[-1].start()], fences[-1][2].strip()
        meant = not before or re.search(INTENT, before.rstrip().rpartition("\n")[2])
        if meant and (_begun(code) in tools or (not wants_json and _is_bare(code, tools))):
            return True
    if _json(text) is not None:
        return not wants_json and _is_bare(text, tools)
    if _begun(text) or _is_bare(text, tools):
        return True
    prose = re.sub(QUOTED, "…", re.sub(FENCE, "…", text))
    ending = text[text.rfind("\n{") + 1 :]
    if not wants_json and prose.endswith("}") and _is_bare(ending, tools):
        return True
    return any(_ends_in(form, prose, tools) for form in FORMS.values())


def _begun(text: str) -> str | None:
    """The tool that the text begins by calling."""
    found = (re.match(form.opening, text, re.IGNORECASE) for form in FORMS.values())
    return next((each[1] for each in found if each), None)


def _ends_in(form: Form, prose: str, tools: Collection[str]) -> bool:
    if not (openings := list(re.finditer(form.opening, prose, re.IGNORECASE))):
        return False
    last = openings[-1]
    has_own_line = not prose[: last.start()].rpartition("\n")[2].strip()
    if not (closings := list(re.compile(form.closing, re.IGNORECASE).finditer(prose, last.end()))):
        return has_own_line
    lead_in = prose[: last.start()].rstrip().rpartition("\n")[2]
    if has_own_line and last[1].lower() in tools and re.search(INTENT, lead_in):
        return True
    is_last = re.fullmatch(TAGS, prose[closings[-1].end() :])
    return bool(is_last) and (has_own_line or last[1].lower() in tools)


def _is_bare(text: str, tools: Collection[str]) -> bool:
    if listed := re.fullmatch(PYTHON_LIST, text, re.DOTALL):
        return listed[1] in tools
    value = _json(text) or _json(text.strip().partition("\n")[0])
    while True:
        if isinstance(value, list) and value:
            value = value[0]
        elif not isinstance(value, dict):
            return False
        elif inner := [value[k] for k in WRAPPER_KEYS if isinstance(value.get(k), dict | list)]:
            value = inner[0]
        else:
            names = [value[key] for key in NAME_KEYS if isinstance(value.get(key), str)]
            # With a description, it is a tool's definition.
            has_arguments = bool(ARGUMENT_KEYS & value.keys()) and "description" not in value
            return has_arguments and any(name.removeprefix("functions.") in tools for name in names)


def _json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
