"""An agent on the OpenAI Agents SDK's `SQLAlchemySession`."""

import sys
from typing import Any

import agents
from agents.extensions.memory import SQLAlchemySession
from requests_loop import serve
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine


class Helper:
    def __init__(self, url: str) -> None:
        agents.set_default_openai_api("chat_completions")
        self.engine = create_async_engine(url)

    def session(self, name: str) -> Any:
        return SQLAlchemySession(name, engine=self.engine, create_tables=True)

    async def say(self, session: str, prompt: str) -> Any:
        """Takes a turn, and gives what the model was sent."""
        result = await agents.Runner.run(agents.Agent("helper", model="mock"), prompt, session=self.session(session))
        return result.input

    async def read(self, session: str) -> Any:
        return await self.session(session).get_items()

    async def listed(self) -> list[str]:
        """The SDK cannot list, so this reads its tables."""
        everywhere = text("SELECT session_id FROM agent_sessions UNION SELECT session_id FROM agent_messages")
        async with self.engine.connect() as connection:
            return list(await connection.scalars(everywhere))


if __name__ == "__main__":
    serve(Helper(sys.argv[1]))
