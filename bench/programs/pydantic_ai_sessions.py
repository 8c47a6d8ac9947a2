"""pydantic_ai_sessions.py URL PROMPT COUNT: that many streaming sessions at once."""

import asyncio
import sys
from collections.abc import AsyncIterable
from pathlib import Path

from pydantic_ai import Agent, RunContext, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def read(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


async def drain(context: RunContext[None], events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


async def main(url: str, prompt: str, count: str) -> None:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="dummy"))
    agent = Agent(model, tools=[read])
    limits = UsageLimits(request_limit=None)
    async with asyncio.TaskGroup() as group:
        for _ in range(int(count)):
            group.create_task(agent.run(prompt, usage_limits=limits, event_stream_handler=drain))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
