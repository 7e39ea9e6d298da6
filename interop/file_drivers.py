"""Drives the agents that keep a file or a folder for each session."""

import json
import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from drivers import DAY, Agent, Failure
from model import Json


def backdate_files(paths: Iterable[Path], days: int) -> None:
    """Moves the files' own times into the past, and each ISO time in those of them that hold records."""

    def earlier(date: re.Match[str]) -> str:
        return f"{datetime.fromisoformat(date[0]) - timedelta(days):%Y-%m-%d}"

    for path in paths:
        if path.suffix in (".jsonl", ".json", ".yaml"):
            path.write_text(re.sub(r"\d{4}-\d\d-\d\d(?=T\d\d:)", earlier, path.read_text()))
        os.utime(path, (time.time() - days * DAY,) * 2)


class FileAgent(Agent):
    """An agent that lets its caller choose a session's id."""

    def start(self, prompt: str) -> str:
        session = str(uuid.uuid4())
        self.turn(f"--session-id={session}", prompt)
        return session

    def turn(self, choice: str, prompt: str) -> None:
        raise NotImplementedError

    def shift_rows(self, database: str, key: str, session: str, columns: str, days: int) -> None:
        changes = ", ".join(
            f"{name} = strftime('%Y-%m-%dT%H:%M:%fZ', {name}, '-{days} days')" for name in columns.split()
        )
        self.home.query(database, f"UPDATE sessions SET {changes} WHERE {key} = :session", session=session)

    @contextmanager
    def server(self, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [str(self.program), *arguments]
        with subprocess.Popen(command, env=self.home.env, cwd=self.home.project, **pipes) as server:
            try:
                yield server
                server.communicate(timeout=30)
            finally:
                server.terminate()


class GeminiCli(FileAgent):
    kind = "gemini-cli"

    def configure(self) -> None:
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"sessionRetention": {"enabled": False}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        self.home.write(".gemini/settings.json", json.dumps(settings))
        self.home.env |= {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": self.model.url.removesuffix("/v1")}
        self.home.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"

    def turn(self, choice: str, prompt: str) -> None:
        self.home.run(self.program, "--model", "gemini-2.5-flash", choice, "--prompt", prompt)

    def resume(self, session: str, prompt: str) -> None:
        self.turn(f"--resume={session}", prompt)

    def listed(self) -> set[str]:
        done = self.home.run(self.program, "--list-sessions")
        return set(re.findall(r"\[([0-9a-f-]{36})\]", done.stdout + done.stderr))

    def delete(self, session: str) -> None:
        self.home.run(self.program, "--delete-session", session)

    def backdate(self, session: str, days: int) -> None:
        backdate_files(self.home.path.glob(f".gemini/tmp/*/chats/*-{session[:8]}.jsonl"), days)


class QwenCode(FileAgent):
    kind = "qwen-code"
    resumes_elsewhere = False

    def configure(self) -> None:
        self.home.write(".qwen/settings.json", json.dumps({"privacy": {"usageStatisticsEnabled": False}}))
        self.home.env |= {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": self.model.url, "OPENAI_MODEL": "mock"}

    def turn(self, choice: str, prompt: str) -> None:
        self.home.run(self.program, "--auth-type", "openai", choice, prompt)

    def resume(self, session: str, prompt: str) -> None:
        self.turn(f"--resume={session}", prompt)

    def listed(self) -> set[str]:
        sessions = self.home.run(self.program, "sessions", "list", "--json").stdout
        return {json.loads(line)["sessionId"] for line in sessions.splitlines()}

    def files(self, session: str) -> list[Path]:
        return list(self.home.path.glob(f".qwen/projects/*/chats/{session}.*"))

    def delete(self, session: str) -> None:
        """Only its server and its picker can delete, so this removes what they do."""
        for path in self.files(session):
            path.unlink()

    def backdate(self, session: str, days: int) -> None:
        backdate_files(self.files(session), days)


class Pi(FileAgent):
    kind = "pi"
    resumes_elsewhere = False

    def configure(self) -> None:
        provider = {
            "baseUrl": self.model.url,
            "api": "openai-completions",
            "apiKey": "none",
            "models": [{"id": "mock"}],
        }
        self.home.write(".pi/agent/models.json", json.dumps({"providers": {"mock": provider}}))
        self.home.write(".pi/agent/settings.json", json.dumps({"defaultProvider": "mock", "defaultModel": "mock"}))
        self.home.env["PI_OFFLINE"] = "1"

    def turn(self, choice: str, prompt: str) -> None:
        self.home.run(self.program, "--print", *choice.split("="), prompt)

    def resume(self, session: str, prompt: str) -> None:
        self.turn(f"--session={session}", prompt)

    def listed(self) -> set[str]:
        """Pi has no command for this, so its library is called."""
        package = next(folder for folder in self.program.resolve().parents if folder.name == "pi-coding-agent")
        script = """
            const { SessionManager } = await import(process.argv[1]);
            for (const session of await SessionManager.listAll()) console.log(session.id);
        """
        return set(self.home.run("node", "--input-type=module", "-e", script, package / "dist/index.js").stdout.split())

    def transcript(self, session: str) -> Path:
        return next(self.home.path.glob(f".pi/agent/sessions/*/*_{session}.jsonl"))

    def delete(self, session: str) -> None:
        """Only its picker can delete, so this removes what that does."""
        self.transcript(session).unlink()

    def backdate(self, session: str, days: int) -> None:
        backdate_files([self.transcript(session)], days)


class CopilotCli(FileAgent):
    kind = "copilot-cli"

    def configure(self) -> None:
        self.home.env |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": self.model.url,
            "COPILOT_MODEL": "mock",
        }

    def turn(self, choice: str, prompt: str) -> None:
        self.home.run(self.program, "--silent", "--allow-all-tools", choice, "--prompt", prompt)

    def resume(self, session: str, prompt: str) -> None:
        self.turn(f"--resume={session}", prompt)

    def listed(self) -> set[str]:
        """Asks the server behind its session picker."""
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "session.list", "params": {}})
        with self.server("--server", "--stdio") as server:
            assert server.stdin and server.stdout
            server.stdin.write(f"Content-Length: {len(request)}\r\n\r\n{request}".encode())
            server.stdin.flush()
            for header in server.stdout:
                if header.startswith(b"Content-Length:"):
                    server.stdout.readline()
                    reply = json.loads(server.stdout.read(int(header.split()[1])))
                    if reply.get("id") == 1:
                        return {session["sessionId"] for session in reply["result"]["sessions"]}
        raise Failure("Copilot's server did not list its sessions")

    def folder(self, session: str) -> Path:
        return self.home.path / ".copilot/session-state" / session

    def delete(self, session: str) -> None:
        """As with Copilot's `/session delete`, the folder goes and the rows stay."""
        shutil.rmtree(self.folder(session))

    def backdate(self, session: str, days: int) -> None:
        backdate_files(filter(Path.is_file, self.folder(session).rglob("*")), days)
        self.shift_rows(".copilot/session-store.db", "id", session, "created_at updated_at", days)


class Cline(FileAgent):
    kind = "cline"

    def configure(self) -> None:
        self.home.run(self.program, "auth", "-p", "openai-compatible", "-k", "none", "-m", "mock", "-b", self.model.url)
        self.home.env |= {"CLINE_API_KEY": "none", "CLINE_PROVIDER": "openai-compatible", "CLINE_MODEL": "mock"}

    def start(self, prompt: str) -> str:
        before = self.listed()
        self.home.run(self.program, "--act", prompt)
        return (self.listed() - before).pop()

    def resume(self, session: str, prompt: str) -> None:
        """Without a terminal, Cline resumes only through the Agent Client Protocol."""
        requests: list[tuple[str, Json]] = [
            ("initialize", {"protocolVersion": 1, "clientCapabilities": {}}),
            ("session/load", {"sessionId": session, "cwd": str(self.home.project), "mcpServers": []}),
            ("session/prompt", {"sessionId": session, "prompt": [{"type": "text", "text": prompt}]}),
        ]
        with self.server("--acp") as server:
            assert server.stdin and server.stdout
            for number, (method, params) in enumerate(requests):
                request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
                server.stdin.write(f"{json.dumps(request)}\n".encode())
                server.stdin.flush()
                replies = (json.loads(line) for line in server.stdout if line.startswith(b"{"))
                reply: Json = next((it for it in replies if it.get("id") == number and "method" not in it), {})
                if "result" not in reply:
                    raise Failure(f"Cline answered `{method}` with {reply}")

    def listed(self) -> set[str]:
        sessions = self.home.run(self.program, "history", "--json").stdout
        return {session["sessionId"] for session in json.loads(sessions)}

    def delete(self, session: str) -> None:
        self.home.run(self.program, "history", "delete", "--session-id", session)

    def backdate(self, session: str, days: int) -> None:
        backdate_files((self.home.path / ".cline/data/sessions" / session).iterdir(), days)
        self.shift_rows(".cline/data/db/sessions.db", "session_id", session, "started_at ended_at updated_at", days)

    def close(self) -> None:
        """Its hub outlives each command, and has the databases open while retain works."""
        self.home.run(self.program, "hub", "stop")
        # The command returns before the hub has closed them.
        deadline = time.monotonic() + 10
        while any(self.home.path.glob(".cline/data/db/*-shm")) and time.monotonic() < deadline:
            time.sleep(0.2)
