"""Drives Kilo Code, LangGraph and Google ADK. For the two libraries, the program is a Python that has them."""

import json
from pathlib import Path

from drivers import Agent, OpenCode

APPS = Path(__file__).with_name("apps")


class Kilo(OpenCode):
    kind = "kilo"
    database = ".local/share/kilo/kilo.db"

    def configure(self) -> None:
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": self.model.url}, "models": {"mock": {}}}
        config = {"model": "mock/mock", "small_model": "mock/mock", "provider": {"mock": provider}}
        self.home.write(".config/kilo/kilo.json", json.dumps(config | {"enabled_providers": ["mock"]}))
        off = "MODELS_FETCH AUTOUPDATE DEFAULT_PLUGINS SESSION_INGEST SHARE PRESENCE CODEBASE_INDEXING LSP_DOWNLOAD"
        self.home.env |= {f"KILO_DISABLE_{feature}": "1" for feature in off.split()}
        self.home.env |= {"KILO_TELEMETRY_LEVEL": "off", "KILO_NO_DAEMON": "1"}


class Library(Agent):
    """A library, used by the small application of its name in `apps/`."""

    database: str

    def configure(self) -> None:
        self.started = 0

    def call(self, *arguments: str) -> str:
        app = APPS / f"{self.kind.replace('-', '_')}_app.py"
        return self.home.run(self.program, app, self.url(), self.model.url, *arguments).stdout

    def url(self) -> str:
        return str(self.home.path / self.database)

    def resume(self, session: str, prompt: str) -> None:
        self.call("say", session, prompt)

    def listed(self) -> set[str]:
        return set(json.loads(self.call("list")))


class LangGraph(Library):
    kind = "langgraph"
    database = "checkpoints.sqlite"

    def start(self, prompt: str) -> str:
        self.started += 1
        self.resume(f"thread-{self.started}", prompt)
        return f"thread-{self.started}"

    def backdate(self, session: str, days: int) -> None:
        self.call("backdate", session, str(days))

    def checkpoints(self) -> dict[str, int]:
        return dict(self.home.query(self.database, "SELECT thread_id, count(*) FROM checkpoints GROUP BY 1"))


class GoogleAdk(Library):
    """With `SqliteSessionService`. Every session has the id `s1`, and each user's name has a slash."""

    kind = "google-adk"
    database = "session.db"
    earlier = "{column} - {days} * 86400"

    def start(self, prompt: str) -> str:
        self.started += 1
        self.resume(f"shop/team%2F{self.started}/s1", prompt)
        return f"shop/team%2F{self.started}/s1"

    def backdate(self, session: str, days: int) -> None:
        user = session.split("/")[1].replace("%2F", "/")
        for table, column in (("sessions", "create_time"), ("sessions", "update_time"), ("events", "timestamp")):
            value = self.earlier.format(column=column, days=days)
            self.home.query(self.database, f"UPDATE {table} SET {column} = {value} WHERE user_id = :user", user=user)


class GoogleAdkDatabase(GoogleAdk):
    """With `DatabaseSessionService`."""

    earlier = "datetime({column}, '-{days} days') || substr({column}, 20)"

    def url(self) -> str:
        return f"sqlite+aiosqlite:///{super().url()}"
