"""Drives each real agent through its own interface, in a scratch home."""

import json
import os
import re
import sqlite3
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from model import Json, Model

DAY = 86_400


class Failure(Exception):
    """A program failed, or did not do what was expected."""


class Home:
    """A scratch home with one project. Programs run there with an emptied environment."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.project = path / "shop"
        self.project.mkdir(parents=True)
        self.env = {"HOME": str(path), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "UTC", "NO_COLOR": "1"}

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            command, env=self.env, cwd=self.project, input="", capture_output=True, text=True, timeout=180, check=False
        )
        if done.returncode != 0:
            raise Failure(f"`{' '.join(map(str, command))}` exited with {done.returncode}\n{done.stdout}{done.stderr}")
        return done

    def write(self, name: str, text: str) -> Path:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def query(self, database: str, sql: str, **parameters: object) -> list[Any]:
        with closing(sqlite3.connect(self.path / database, isolation_level=None)) as connection:
            return connection.execute(sql, parameters).fetchall()

    def subtract(self, database: str, table: str, columns: str, amount: int, **key: str) -> None:
        """Lowers `columns` by `amount` in the rows that match `key`."""
        changes = ", ".join(f"{column} = {column} - {amount}" for column in columns.split())
        matches = " AND ".join(f"{column} = :{column}" for column in key)
        self.query(database, f"UPDATE {table} SET {changes} WHERE {matches}", **key)


class Agent(ABC):
    """What the check needs of an agent."""

    kind: str
    # Below the home, for an agent that has one.
    database: str
    # False where a transcript ties its session to the path of its project.
    resumes_elsewhere = True

    def __init__(self, program: Path, home: Home, model: Model) -> None:
        self.program, self.home, self.model = program, home, model
        self.configure()

    @abstractmethod
    def configure(self) -> None:
        """Points the agent at the mock model."""

    @abstractmethod
    def start(self, prompt: str) -> str:
        """Has a new conversation, and returns its id."""

    @abstractmethod
    def resume(self, session: str, prompt: str) -> None:
        """Takes one more turn in a conversation."""

    @abstractmethod
    def listed(self) -> set[str]:
        """The ids that the agent shows its user."""

    def delete(self, session: str) -> None:
        """Has the agent itself delete a session."""
        raise Failure(f"{self.kind} has no command that deletes a session")

    def close(self) -> None:  # noqa: B027
        """Ends whatever the agent has left running."""

    @abstractmethod
    def backdate(self, session: str, days: int) -> None:
        """Moves a session into the past, since retain refuses a clock in the future."""


class OpenCode(Agent):
    kind = "opencode"
    database = ".local/share/opencode/opencode.db"

    def configure(self) -> None:
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": self.model.url}, "models": {"mock": {}}}
        config = {"model": "mock/mock", "provider": {"mock": provider}, "autoupdate": False}
        self.home.write(".config/opencode/opencode.json", json.dumps(config))
        self.home.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"

    def start(self, prompt: str) -> str:
        events = self.home.run(self.program, "run", "--pure", "--format", "json", prompt).stdout
        return str(json.loads(events.splitlines()[0])["sessionID"])

    def resume(self, session: str, prompt: str) -> None:
        self.home.run(self.program, "run", "--pure", "--session", session, prompt)

    def listed(self) -> set[str]:
        sessions = self.home.run(self.program, "session", "list", "--pure", "--format", "json").stdout
        return {session["id"] for session in json.loads(sessions)}

    def delete(self, session: str) -> None:
        self.home.run(self.program, "session", "delete", "--pure", session)

    def backdate(self, session: str, days: int) -> None:
        times, amount = "time_created time_updated", days * DAY * 1000
        self.home.subtract(self.database, "session", times, amount, id=session)
        for table in ("message", "part"):
            self.home.subtract(self.database, table, times, amount, session_id=session)

    def events(self) -> int:
        return len(self.home.query(self.database, "SELECT 1 FROM event"))


class Codex(Agent):
    kind = "codex"

    def configure(self) -> None:
        self.home.write(
            ".codex/config.toml",
            f"""
            model = "mock"
            model_provider = "mock"
            model_providers.mock = {{ name = "mock", base_url = "{self.model.url}", wire_api = "responses" }}
            features.plugins = false
            analytics.enabled = false
            """,
        )

    def start(self, prompt: str) -> str:
        return self.execute(prompt)

    def resume(self, session: str, prompt: str) -> None:
        self.execute("resume", session, prompt)

    def fork(self, session: str, prompt: str) -> str:
        return self.execute("fork", session, prompt)

    def execute(self, *arguments: str) -> str:
        events = self.home.run(self.program, "exec", "--json", "--skip-git-repo-check", *arguments).stdout
        return str(json.loads(events.splitlines()[0])["thread_id"])

    def listed(self) -> set[str]:
        return {thread["id"] for thread in self.ask_server("thread/list", {"sourceKinds": ["exec"]})["data"]}

    def delete(self, session: str) -> None:
        self.ask_server("thread/delete", {"threadId": session})

    def ask_server(self, method: str, params: Json) -> Json:
        """Makes one request of the server behind Codex's session picker."""
        hello = {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "interop", "version": "1"}}}
        with subprocess.Popen(
            [self.program, "app-server"],
            env=self.home.env,
            cwd=self.home.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as server:
            assert server.stdin and server.stdout
            for request in (hello, {"id": 1, "method": method, "params": params}):
                print(json.dumps(request), file=server.stdin, flush=True)
                replies = (reply for reply in map(json.loads, server.stdout) if reply.get("id") == request["id"])
                reply: Json = next(replies, {})
                if "result" not in reply:
                    raise Failure(f"Codex's server answered `{request['method']}` with {reply}")
        return dict(reply["result"])

    def backdate(self, session: str, days: int) -> None:
        # A trigger derives the other two millisecond columns.
        for times, day in (("created_at updated_at recency_at", DAY), ("recency_at_ms", DAY * 1000)):
            self.home.subtract(".codex/state_5.sqlite", "threads", times, days * day, id=session)

        def earlier(date: re.Match[str]) -> str:
            return f"{datetime.fromisoformat(date[0]) - timedelta(days):%Y-%m-%d}"

        # Dates keep their length, because forks and the databases hold byte offsets into the file.
        for rollout in self.home.path.glob(f".codex/sessions/**/*{session}.jsonl"):
            rollout.write_text(re.sub(r'(?<="timestamp":")\d{4}-\d\d-\d\d', earlier, rollout.read_text()))
            os.utime(rollout, (time.time() - days * DAY,) * 2)


class Hermes(Agent):
    kind = "hermes"
    database = ".hermes/state.db"

    def configure(self) -> None:
        model = {"provider": "custom", "default": "mock", "base_url": self.model.url, "api_key": "none"}
        self.home.write(".hermes/config.yaml", json.dumps({"model": model | {"context_length": 200_000}}))

    def start(self, prompt: str) -> str:
        done = self.home.run(self.program, "chat", "--quiet", "--query", prompt)
        return (done.stdout + done.stderr).partition("session_id:")[2].split()[0]

    def resume(self, session: str, prompt: str) -> None:
        self.home.run(self.program, "chat", "--quiet", "--resume", session, "--query", prompt)

    def listed(self) -> set[str]:
        return set(re.findall(r"\d{8}_\d{6}_\w+", self.home.run(self.program, "sessions", "list").stdout))

    def delete(self, session: str) -> None:
        self.home.run(self.program, "sessions", "delete", session, "--yes")

    def search(self, words: str) -> set[str]:
        """The sessions that Hermes's search finds. It has no command for this, so its library is called."""
        script = """if True:
            import sys, hermes_state
            print(*(hit["session_id"] for hit in hermes_state.SessionDB().search_messages(sys.argv[1])))
        """
        return set(self.home.run(self.program.resolve().with_name("python"), "-c", script, words).stdout.split())

    def backdate(self, session: str, days: int) -> None:
        self.home.subtract(self.database, "sessions", "started_at ended_at", days * DAY, id=session)
        self.home.subtract(self.database, "messages", "timestamp", days * DAY, session_id=session)


class AgentsSdk(Agent):
    """The OpenAI Agents SDK with an `SQLiteSession`; its program is a Python that has the SDK."""

    kind = "openai-agents"
    database = "conversations.db"

    def configure(self) -> None:
        self.home.env |= {"OPENAI_BASE_URL": self.model.url, "OPENAI_API_KEY": "none"}
        self.home.env["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
        self.started = 0

    def start(self, prompt: str) -> str:
        self.started += 1
        session = f"customer-{self.started}"
        self.resume(session, prompt)
        return session

    def resume(self, session: str, prompt: str) -> None:
        script = """if True:
            import sys, agents
            agents.set_default_openai_api("chat_completions")
            session = agents.SQLiteSession(sys.argv[1], sys.argv[2])
            agents.Runner.run_sync(agents.Agent("helper", model="mock"), sys.argv[3], session=session)
        """
        self.home.run(self.program, "-c", script, session, self.home.path / self.database, prompt)

    def listed(self) -> set[str]:
        """The SDK cannot list, so this reads its tables."""
        everywhere = "SELECT session_id FROM agent_sessions UNION SELECT session_id FROM agent_messages"
        return {session for (session,) in self.home.query(self.database, everywhere)}

    def backdate(self, session: str, days: int) -> None:
        for table, column in (
            ("agent_sessions", "created_at"),
            ("agent_sessions", "updated_at"),
            ("agent_messages", "created_at"),
        ):
            change = f"UPDATE {table} SET {column} = datetime({column}, '-{days} days') WHERE session_id = :session"
            self.home.query(self.database, change, session=session)
