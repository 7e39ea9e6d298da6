"""A Google ADK application. Usage: DATABASE_OR_URL MODEL_URL COMMAND [ARGUMENT…]"""

import asyncio
import json
import sys
import urllib.request
from typing import Any
from urllib.parse import quote, unquote

from google.adk.events import Event, EventActions
from google.adk.sessions import DatabaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part

database, model_url, command, *arguments = sys.argv[1:]


async def say(service: Any, whole_id: str, prompt: str) -> None:
    app, user, own_id = map(unquote, whole_id.split("/"))
    key = {"app_name": app, "user_id": user, "session_id": own_id}
    session = await service.get_session(**key) or await service.create_session(**key)
    turns = session.state.get("user:turns", 0)
    if turns != len(session.events):
        sys.exit(f"the user's state counts {turns} turns, and the session has {len(session.events)}")
    content = Content(role="user", parts=[Part(text=prompt)])
    actions = EventActions(state_delta={"user:turns": turns + 1})
    await service.append_event(session, Event(author="user", invocation_id="turn", content=content, actions=actions))
    messages = [{"role": "user", "content": event.content.parts[0].text} for event in session.events]
    body, headers = json.dumps({"model": "mock", "messages": messages}).encode(), {"content-type": "application/json"}
    request = urllib.request.Request(f"{model_url}/chat/completions", body, headers)
    await asyncio.to_thread(urllib.request.urlopen, request)


async def main() -> None:
    service = DatabaseSessionService(database) if "://" in database else SqliteSessionService(database)
    if command == "say":
        await say(service, *arguments)
    else:
        keys = [(it.app_name, it.user_id, it.id) for it in (await service.list_sessions(app_name="shop")).sessions]
        print(json.dumps(["/".join(quote(part, safe="") for part in key) for key in keys]))
    if isinstance(service, DatabaseSessionService):
        await service.close()


asyncio.run(main())
