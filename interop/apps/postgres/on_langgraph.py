"""Graphs on LangGraph's `PostgresSaver`. A thread's id starts with the name of its graph."""

import operator
import sys
import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from requests_loop import serve


def extend(messages: list[str], writes: Sequence[list[str]]) -> list[str]:
    return [*messages, *(message for write in writes for message in write)]


class Whole(TypedDict):
    messages: Annotated[list[str], operator.add]
    # Written in the first turn only, so the newest checkpoint names an old blob.
    profile: dict[str, str]


class Delta(TypedDict):
    messages: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=4)]
    profile: dict[str, str]


def reply(state: Any) -> dict[str, object]:
    return {"messages": ["Done."]} | ({} if state.get("profile") else {"profile": {"first": state["messages"][0]}})


def ask(state: Any) -> dict[str, object]:
    return {"messages": [interrupt("May I?")]}


def graph(state: type, *nodes: Any) -> Any:
    steps = [(f"step{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(steps).add_edge(START, "step0")


class Graphs:
    def __init__(self, saver: Any) -> None:
        saver.setup()
        self.saver = saver
        graphs = {
            "plain": graph(Whole, reply),
            "delta": graph(Delta, reply),
            "interrupted": graph(Whole, reply, ask),
            "subgraph": graph(Whole, graph(Whole, reply).compile()),
            "nested": graph(Whole, graph(Whole, reply, ask).compile()),
        }
        self.graphs = {name: builder.compile(checkpointer=saver) for name, builder in graphs.items()}

    def find(self, thread: str) -> tuple[Any, dict[str, object]]:
        return self.graphs[thread.partition("-")[0]], {"configurable": {"thread_id": thread, "user_id": "ann"}}

    def say(self, thread: str, prompt: str, days_ago: float = 0) -> Any:
        """Takes a turn, or answers the question that the thread waits on. Gives the messages that the graph has."""
        # A checkpoint's time is in its id, which never goes back unless the last one is forgotten.
        checkpoint_ids.time = SimpleNamespace(time_ns=lambda: time.time_ns() - int(days_ago * 86_400e9))
        checkpoint_ids._last_v6_timestamp = None
        graph, config = self.find(thread)
        turn = Command(resume=prompt) if graph.get_state(config).interrupts else {"messages": [prompt]}
        graph.invoke(turn, config)
        return self.read(thread)

    def read(self, thread: str) -> Any:
        def plain(state: Any) -> object:
            inner = [plain(task.state) for task in state.tasks if task.state]
            return [state.values, state.next, [question.value for question in state.interrupts], inner]

        graph, config = self.find(thread)
        return plain(graph.get_state(config, subgraphs=True))

    def listed(self) -> list[str]:
        return [found.config["configurable"]["thread_id"] for found in self.saver.list(None)]


if __name__ == "__main__":
    with PostgresSaver.from_conn_string(sys.argv[1]) as postgres:
        serve(Graphs(postgres))
