"""A LangGraph application. Usage: DATABASE MODEL_URL COMMAND [ARGUMENT…]"""

import json
import operator
import sqlite3
import sys
import time
import urllib.request
import uuid
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

database, model_url, command, *arguments = sys.argv[1:]
connection = sqlite3.connect(database, check_same_thread=False)
saver = SqliteSaver(connection)


class Chat(TypedDict):
    messages: Annotated[list[str], operator.add]


class DeltaChat(TypedDict):
    messages: Annotated[list[str], DeltaChannel(lambda said, writes: sum(writes, said or []))]


def answer(state: Any) -> Chat:
    body = {"model": "mock", "messages": [{"role": "user", "content": text} for text in state["messages"]]}
    headers = {"content-type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(f"{model_url}/chat/completions", json.dumps(body).encode(), headers))
    return {"messages": ["Noted."]}


def ask(state: Any) -> Chat:
    return {"messages": [interrupt("May I?")]}


def graph(state: type, *nodes: Any, **options: Any) -> Any:
    builder = StateGraph(state).add_sequence([(f"step{number}", node) for number, node in enumerate(nodes)])
    return builder.add_edge(START, "step0").compile(**options)


# One thread of each shape, under the shape's name.
SHAPES = {
    "plain": graph(Chat, answer, checkpointer=saver),
    "interrupted": graph(Chat, answer, ask, checkpointer=saver),
    "paused": graph(Chat, answer, answer, checkpointer=saver, interrupt_before=["step1"]),
    "subgraph": graph(Chat, graph(Chat, answer, answer), checkpointer=saver),
    "interrupted-subgraph": graph(Chat, graph(Chat, answer, ask), checkpointer=saver),
    "delta": graph(DeltaChat, answer, checkpointer=saver),
}


def config(thread: str) -> dict[str, object]:
    return {"configurable": {"thread_id": thread}}


def described(state: Any) -> list[object]:
    inner = [described(task.state) for task in state.tasks if task.state]
    return [state.values, state.next, [pause.value for pause in state.interrupts], inner]


def backdate(thread: str, days: int) -> None:
    """The time is in each checkpoint's id, which other checkpoints and the writes name too."""
    for (old,) in connection.execute("SELECT checkpoint_id FROM checkpoints WHERE thread_id = ?", [thread]).fetchall():
        digits = uuid.UUID(old).hex
        ticks = f"{int(digits[:12] + digits[13:16], 16) - days * 86_400 * 10**7:015x}"
        new = str(uuid.UUID(f"{ticks[:12]}6{ticks[12:]}{digits[16:]}"))
        for place in ("checkpoints.checkpoint_id", "checkpoints.parent_checkpoint_id", "writes.checkpoint_id"):
            table, column = place.split(".")
            connection.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", [new, old])
        for row, *blobs in connection.execute("SELECT rowid, checkpoint, metadata FROM checkpoints").fetchall():
            blobs = [blob.replace(old.encode(), new.encode()) for blob in blobs]
            connection.execute("UPDATE checkpoints SET checkpoint = ?, metadata = ? WHERE rowid = ?", [*blobs, row])
    connection.commit()


match command, arguments:
    case "say", [thread, prompt]:
        SHAPES["plain"].invoke({"messages": [prompt]}, config(thread))
    case "list", []:
        print(json.dumps([saved.config["configurable"]["thread_id"] for saved in saver.list(None)]))
    case "backdate", [thread, days]:
        backdate(thread, int(days))
    case "start-shapes", []:
        # A task's id derives from its checkpoint's, so these threads are written a day early and never backdated.
        now = time.time_ns
        time.time_ns = lambda: now() - 86_400 * 10**9
        for name, shape in SHAPES.items():
            for number in range(3):
                shape.invoke({"messages": [f"Turn {number}"]}, config(name))
    case "read-shapes", []:
        print(json.dumps({name: described(it.get_state(config(name), subgraphs=True)) for name, it in SHAPES.items()}))
    case "continue-shapes", []:
        for name, shape in SHAPES.items():
            state = shape.get_state(config(name))
            turn = Command(resume="Yes") if state.interrupts else None if state.next else {"messages": ["More"]}
            shape.invoke(turn, config(name))
    case _:
        sys.exit(f"unknown command `{command}`")
connection.close()
