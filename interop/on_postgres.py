"""Takes the real libraries' sessions in PostgreSQL through a trim, a delete, a trash and a restore.

Start it with `interop/run`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from drivers import Failure, Home
from model import Model

APPS = Path(__file__).parent / "apps/postgres"
TURNS = 5


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: expected {wanted}, found {found}")


class Library:
    """An application on one of the libraries, which stays connected to a database of its own."""

    kind: str
    scheme = "postgresql+asyncpg"
    # Its sessions, under their age in days.
    sessions: ClassVar[dict[int, list[str]]]

    def __init__(self, python: Path, home: Home, socket: Path) -> None:
        self.home, self.log = home, home.path / "application.log"
        database = self.kind.replace("-", "_")
        self.address = f"://app@/{database}?host={socket}"
        home.run("psql", "-Xq", f"postgresql://app@/postgres?host={socket}", "-c", f"CREATE DATABASE {database}")
        # Retain is given the address just as the application has it.
        home.env["DATABASE_URL"] = self.scheme + self.address
        command: list[str | Path] = [python, "-B", APPS / f"on_{database}.py", home.env["DATABASE_URL"]]
        with self.log.open("w") as log:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, env=home.env, stdin=pipe, stdout=pipe, stderr=log, text=True)

    def call(self, method: str, *arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        raise Failure(f"the application failed in {method}{arguments}\n{self.log.read_text()}")

    def sql(self, statements: str) -> str:
        return self.home.run("psql", "-XAtq", "postgresql" + self.address, "-c", statements).stdout.strip()

    def converse(self, session: str, prompts: list[str], days: int) -> None:
        """Has a conversation that ended `days` ago."""
        for prompt in prompts:
            self.call("say", session, prompt)
        for table, columns, where in self.times(session):
            earlier = ", ".join(f"{column} = {column} - interval '{days} days'" for column in columns.split())
            self.sql(f"UPDATE {table} SET {earlier} WHERE {where}")

    def times(self, session: str) -> list[tuple[str, str, str]]:
        """Each table, its columns that date a session, and the condition for that session's rows."""
        return []


class LangGraph(Library):
    kind = "langgraph"
    scheme = "postgresql"
    sessions: ClassVar = {
        days: [f"{graph}-{days}" for graph in ("plain", "delta", "interrupted", "subgraph", "nested")]
        for days in (200, 100, 2)
    }

    def converse(self, session: str, prompts: list[str], days: int) -> None:
        for prompt in prompts:
            self.call("say", session, prompt, days)


class GoogleAdk(Library):
    kind = "google-adk"
    # Three users have the same id, and Bob has only that session.
    sessions: ClassVar = {200: ["shop/ann/s0", "shop/cy/s1"], 100: ["shop/ann/s2", "shop/bob/s1"], 2: ["shop/ann/s1"]}

    def times(self, session: str) -> list[tuple[str, str, str]]:
        return [
            ("sessions", "create_time update_time", f"concat_ws('/', app_name, user_id, id) = '{session}'"),
            ("events", "timestamp", f"concat_ws('/', app_name, user_id, session_id) = '{session}'"),
        ]


class OpenAiAgents(Library):
    kind = "openai-agents"
    sessions: ClassVar = {days: [f"customer-{days}"] for days in (200, 100, 2)}

    def times(self, session: str) -> list[tuple[str, str, str]]:
        where = f"session_id = '{session}'"
        return [("agent_sessions", "created_at updated_at", where), ("agent_messages", "created_at", where)]


class Check:
    """One library's sessions: what was said in each, and how the library last read it."""

    def __init__(self, retain: Path, library: Library) -> None:
        self.retain, self.library, self.home = retain, library, library.home
        self.prompts: dict[str, list[str]] = {}
        self.states: dict[str, object] = {}

    def steps(self) -> Iterator[str]:
        """Runs the check, and yields the name of each step that passes."""
        library = self.library
        for days, sessions in library.sessions.items():
            for session in sessions:
                self.prompts[session] = [f"Turn {turn} of {session} 清理会话" for turn in range(TURNS)]
                library.converse(session, self.prompts[session], days)
        self.states = {session: library.call("read", session) for session in self.prompts}
        ancient, old, fresh = library.sessions.values()
        self.verify()
        yield "the library writes its sessions"

        if isinstance(library, LangGraph):
            self.apply('trim="1d"')
            for table, left in (("checkpoints", "1"), ("checkpoint_blobs", "2")):
                expect(table, library.sql(f"SELECT count(*) FROM {table} WHERE thread_id = 'plain-2'"), left)
            self.verify()
            self.resume(fresh)
            yield "trim"

        rule = '\nrule "expire" {{\n include "open"\n {}\n}}'
        self.apply(rule.format('delete after="150d"'))
        for session in ancient:
            del self.states[session]
        self.verify()
        self.resume(fresh)
        yield "delete"

        self.apply(rule.format('trash after="90d"'))
        self.verify(*old)
        self.resume(fresh)
        yield "trash"

        other_host = Home(self.home.path.with_name("other-host"))
        store = f"{library.kind}={self.home.env['DATABASE_URL']}"
        other_host.run(self.retain, "restore", "--all", "--yes", "--store", store)
        self.verify()
        self.resume(old)
        yield "restore from another host"

    def apply(self, rest: str) -> None:
        policy = f'store "chats" kind="{self.library.kind}" url-env="DATABASE_URL" {rest}\n'
        self.home.run(self.retain, "apply", self.home.write("policy.kdl", policy), "--yes")

    def verify(self, *gone: str) -> None:
        """The library has every session but those `gone`, and reads each as it did before."""
        present = self.states.keys() - gone
        expect("listed sessions", set(self.library.call("listed")), present)
        for session in present:
            expect(f"the state of {session}", self.library.call("read", session), self.states[session])

    def resume(self, sessions: list[str]) -> None:
        """Takes a turn in each. The agent must have every earlier prompt, which shows that they were stored."""
        for session in sessions:
            prompts = self.prompts[session]
            prompts.append(f"Turn {len(prompts)} of {session}")
            history = json.dumps(self.library.call("say", session, prompts[-1]), ensure_ascii=False)
            expect(f"prompts that {session} lacks", [prompt for prompt in prompts if prompt not in history], [])
            self.states[session] = self.library.call("read", session)


LIBRARIES = {library.kind: library for library in (LangGraph, GoogleAdk, OpenAiAgents)}


def passes(retain: Path, socket: Path, kind: str, python: Path) -> bool:
    scratch = Path(tempfile.mkdtemp(prefix=f"retain-interop-{kind}-")).resolve()
    home = Home(scratch / "home")
    home.env |= {"OPENAI_BASE_URL": Model().url, "OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    try:
        library = LIBRARIES[kind](python, home, socket)
        with library.process:
            for step in Check(retain, library).steps():
                print(f"ok    {kind} on PostgreSQL: {step}", flush=True)
    except (Failure, OSError, subprocess.TimeoutExpired) as failure:
        print(f"FAIL  {kind} on PostgreSQL: {failure}\n      its home is kept at {scratch}", flush=True)
        return False
    shutil.rmtree(scratch)
    return True


def main() -> int:
    retain, *programs, socket = sys.argv[1:]
    pythons = dict(program.split("=", 1) for program in programs)
    results = [passes(Path(retain), Path(socket), kind, Path(path)) for kind, path in pythons.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
