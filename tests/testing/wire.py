"""Requests that are written by hand, for what no SDK would send."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

SONNET = "claude-sonnet-5-5"
GPT = "gpt-6.2-sol"
GEMINI = "gemini-3.8-flash"
MARK = {"cache_control": {"type": "ephemeral"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def user(*content):
    return {"role": "user", "content": [text(it) if isinstance(it, str) else it for it in content]}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def messages(*history, model=SONNET, **fields):
    body = {"model": model, "max_tokens": 2000, "messages": history or [user("hi")]}
    return "/messages", body | fields


def chat(*history, model="scripted", **fields):
    return "/chat/completions", {"model": model, "messages": history or [user("hi")], **fields}


def responses(*history, model=GPT, **fields):
    return "/responses", {"model": model, "input": history or "hi", "store": False, **fields}


def gemini(*history, model=GEMINI, **fields):
    contents = history or [{"role": "user", "parts": [{"text": "hi"}]}]
    return f"/models/{model}:streamGenerateContent", {"contents": contents, **fields}


def send(model, request, headers=None):
    """The status, and the events of the reply or else the error's message."""
    (path, body), url = request, urlsplit(model.url)
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        sent = json.dumps(body | {"stream": True}).encode()
        connection.request("POST", url.path + path, sent, headers or {})
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status != 200:
        return response.status, json.loads(answer)["error"]["message"]
    return 200, [json.loads(line[6:]) for line in answer.splitlines() if line.startswith("data: {")]
