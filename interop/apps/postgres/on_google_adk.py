"""An agent on ADK's `DatabaseSessionService`. A session's id is `APP/USER/ID`."""

import sys
from collections.abc import AsyncIterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService
from google.genai.types import Content, Part
from requests_loop import serve

sent: list[str] = []


class Mock(BaseLlm):  # type: ignore[misc]
    async def generate_content_async(self, llm_request: Any, stream: bool = False) -> AsyncIterator[Any]:
        sent[:] = [part.text for content in llm_request.contents for part in content.parts]
        yield LlmResponse(content=Content(role="model", parts=[Part(text="Done.")]))


def key(session: str) -> dict[str, str]:
    return dict(zip(("app_name", "user_id", "session_id"), session.split("/"), strict=True))


class Helper:
    def __init__(self, url: str) -> None:
        self.service = DatabaseSessionService(url)

    async def say(self, session: str, prompt: str) -> list[str]:
        """Takes a turn, and gives what the model was sent."""
        app, user, name = session.split("/")
        if not await self.service.get_session(**key(session)):
            state = {"topic": name, "user:likes": f"tea for {user}", "app:motto": "less"}
            await self.service.create_session(**key(session), state=state)
        runner = Runner(
            app_name=app, agent=LlmAgent(name="helper", model=Mock(model="mock")), session_service=self.service
        )
        message = Content(role="user", parts=[Part(text=prompt)])
        async for _ in runner.run_async(user_id=user, session_id=name, new_message=message):
            pass
        return sent

    async def read(self, session: str) -> Any:
        return (await self.service.get_session(**key(session))).model_dump(mode="json")

    async def listed(self) -> list[str]:
        found = await self.service.list_sessions(app_name="shop")
        return [f"{session.app_name}/{session.user_id}/{session.id}" for session in found.sessions]


if __name__ == "__main__":
    serve(Helper(sys.argv[1]))
