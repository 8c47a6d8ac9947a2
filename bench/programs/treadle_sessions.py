"""treadle_sessions.py URL PROMPT COUNT: that many sessions at once, in one runner."""

import asyncio
import sys

import treadle


async def main(url: str, prompt: str, count: str) -> None:
    async with treadle.Runner(capacity=int(count)) as runner:

        async def session() -> None:
            run = await runner.start(prompt, cwd=".", model="openai-chat/scripted", base_url=url)
            result = await run.wait()
            if result.status != "completed":
                raise RuntimeError(result)

        await asyncio.gather(*(session() for _ in range(int(count))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
