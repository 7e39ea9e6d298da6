"""Takes each real agent's store through a trim, a delete, a trash, a backup and restores. Start it with `interop/run`."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from database_drivers import GoogleAdk, GoogleAdkDatabase, Kilo, LangGraph, Library
from drivers import Agent, AgentsSdk, Codex, Failure, Hermes, Home, OpenCode
from file_drivers import Cline, CopilotCli, GeminiCli, Pi, QwenCode
from model import Model

SDK_POLICY = Path(__file__).parent.parent / "policies/openai-agents.kdl"
AGENTS: dict[str, type[Agent]] = {agent.kind: agent for agent in (OpenCode, Codex, Hermes, AgentsSdk)}
AGENTS |= {"kilo": Kilo, "langgraph": LangGraph, "google-adk": GoogleAdk, "google-adk-database": GoogleAdkDatabase}
AGENTS |= {agent.kind: agent for agent in (GeminiCli, QwenCode, Pi, CopilotCli, Cline)}

# Each session's name and age in days.
AGES = {"ancient": 200, "old": 100, "fresh": 2}


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: expected {wanted}, found {found}")


class Check:
    """One agent's sessions, by name, and everything that was said in each."""

    def __init__(self, retain: Path, agent: Agent) -> None:
        self.retain, self.agent, self.home = retain, agent, agent.home
        self.ids: dict[str, str] = {}
        self.prompts: dict[str, list[str]] = {}

    def steps(self) -> Iterator[str]:
        """Runs the check, and yields the name of each step that passes."""
        for name, days in AGES.items():
            self.start(name, days)
        self.verify()
        yield "the agent writes its sessions"

        if isinstance(self.agent, AgentsSdk):
            self.apply(SDK_POLICY.read_text())
            yield from self.after_trash("ancient", "old")
            # The built-in layout has the steps below, on sessions that no restore protects.
            for name, days in (("ancient", 200), ("old", 100)):
                self.ids[f"restored {name}"] = self.ids[name]
                self.start(name, days)

        store = f'store "{self.agent.kind}"'
        if self.needs_path():
            store += f' path="{self.agent.database}"'
        if isinstance(self.agent, LangGraph):
            self.trim_every_shape(self.agent, store)
            yield "trim"
        if isinstance(self.agent, OpenCode):
            expect("there are events to trim", self.agent.events() > 0, True)
            self.agent.backdate(self.ids["fresh"], 1)
            self.apply(f'{store} trim="1h"')
            expect("events after the trim", self.agent.events(), 0)
            self.verify()
            yield "trim"
        if isinstance(self.agent, Codex):
            self.start_fork(self.agent)

        # Hermes leaves a session that was started with one query unended.
        rule = store + '\nrule "expire" {{\n include "open"\n {}\n}}'
        self.apply(rule.format('delete after="150d"'))
        self.verify("ancient")
        del self.ids["ancient"]
        yield "delete"

        self.apply(rule.format('trash after="90d"'))
        yield from self.after_trash("old")
        if not self.needs_path():
            yield from self.from_backups()

    def needs_path(self) -> bool:
        return isinstance(self.agent, AgentsSdk | Library)

    def trim_every_shape(self, graph: LangGraph, store: str) -> None:
        """Each thread reads the same after a trim, and goes on to the same state as in a copy that was not trimmed."""
        graph.call("start-shapes")
        before, sizes = graph.call("read-shapes"), graph.checkpoints()
        twin = LangGraph(graph.program, Home(self.home.path.with_name("untrimmed")), graph.model)
        shutil.copy(self.home.path / graph.database, twin.home.path)
        self.ids |= {shape: shape for shape in json.loads(before)}
        self.apply(f'{store} trim="1h"')
        whole = {thread for thread, size in graph.checkpoints().items() if size == sizes[thread]}
        expect("threads that are left whole", whole, {"delta", self.ids["fresh"]})
        expect("states after the trim", graph.call("read-shapes"), before)
        policy = self.home.write("open.kdl", store + '\nrule "waiting" { match { open #true }; keep "forever" }')
        plan = json.loads(self.home.run(self.retain, "plan", policy, "--format", "json").stdout)
        waiting = {session["id"] for session in plan["stores"][0]["sessions"] if session.get("rule") == "waiting"}
        expect("open threads", waiting, {"interrupted", "paused", "interrupted-subgraph"})
        for each in (graph, twin):
            each.call("continue-shapes")
        expect("states after another turn", graph.call("read-shapes"), twin.call("read-shapes"))
        self.verify()

    def from_backups(self) -> Iterator[str]:
        """The agent deletes a session that `keep` has backed up. It comes back here, and then under another home."""
        self.home.run(self.retain, "keep", self.ids["old"])
        self.agent.delete(self.ids["old"])
        self.verify("old")
        self.home.run(self.retain, "restore", self.ids["old"], "--yes")
        self.verify()
        self.resume("old")
        yield "restore from a backup"
        if not self.agent.resumes_elsewhere:
            return

        self.home.run(self.retain, "keep", self.ids["old"])
        self.agent.close()
        # The old home is moved, so that no path into it can still work.
        old_home = self.home.path.rename(self.home.path.with_name("disk"))
        self.home = Home(old_home.with_name("other-home"))
        self.agent = type(self.agent)(self.agent.program, self.home, self.agent.model)
        self.ids = {"old": self.ids["old"]}
        self.start("fresh", 0)
        self.home.run(self.retain, "restore", self.ids["old"], "--from", old_home, "--yes")
        self.verify()
        self.resume("old")
        yield "restore under another home"

    def after_trash(self, *trashed: str) -> Iterator[str]:
        self.verify(*trashed)
        yield "trash"
        self.restore()
        self.verify()
        for name in trashed:
            self.resume(name)
        yield "restore"

    def start(self, name: str, days: int) -> None:
        # The Chinese is there for Hermes, which searches it through a second index.
        self.prompts[name] = [f"Tell me about the {name} topic 清理会话"]
        self.ids[name] = self.agent.start(self.prompts[name][0])
        self.agent.backdate(self.ids[name], days)

    def start_fork(self, codex: Codex) -> None:
        """Replaces the fresh session by a fork, which cannot be resumed if its expired base is removed."""
        self.start("base", 300)
        self.prompts["fresh"] = [*self.prompts["base"], "Try it another way"]
        self.ids["earlier"] = self.ids["fresh"]
        self.ids["fresh"] = codex.fork(self.ids["base"], self.prompts["fresh"][-1])

    def apply(self, policy: str) -> None:
        self.home.run(self.retain, "apply", self.home.write("policy.kdl", policy), "--yes")

    def restore(self) -> None:
        own_store = ["--policy", self.home.path / "policy.kdl"] if self.needs_path() else []
        self.home.run(self.retain, "restore", "--all", "--yes", *map(str, own_store))

    def verify(self, *gone: str) -> None:
        """The agent has every session but those `gone`, and goes on with the fresh one."""
        present = {session for name, session in self.ids.items() if name not in gone}
        expect("listed sessions", self.agent.listed(), present)
        if isinstance(self.agent, Hermes):
            for words in ("topic", "清理会话"):
                expect(f"search for {words}", self.agent.search(words), present)
        self.resume("fresh")

    def resume(self, name: str) -> None:
        """Takes a turn. The model must be sent every earlier prompt, which shows that they were stored."""
        session, prompts = self.ids[name], self.prompts[name]
        word = f"{name}{len(prompts)}"
        prompts.append(f"Go on with {word}")
        self.agent.model.requests.clear()
        self.agent.resume(session, prompts[-1])
        expect(f"the model is sent {prompts}", self.agent.model.was_sent(*prompts), True)
        if isinstance(self.agent, Hermes):
            expect(f"search for {word}", self.agent.search(word), {session})


def passes(retain: Path, kind: str, program: Path) -> bool:
    scratch = Path(tempfile.mkdtemp(prefix=f"retain-interop-{kind}-")).resolve()
    try:
        check = Check(retain, AGENTS[kind](program, Home(scratch / "home"), Model()))
        try:
            for step in check.steps():
                print(f"ok    {kind}: {step}", flush=True)
        finally:
            check.agent.close()
    except (Failure, OSError, subprocess.TimeoutExpired) as failure:
        print(f"FAIL  {kind}: {failure}\n      its home is kept at {scratch}", flush=True)
        return False
    shutil.rmtree(scratch)
    return True


def main() -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the agents must not reach a network: start this with interop/run")
    retain, *programs = sys.argv[1:]
    results = [passes(Path(retain), kind, Path(path)) for kind, path in (p.split("=", 1) for p in programs)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
