"""One workload on LangGraph, with its SQLite saver and durability="sync"."""

import operator
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Optional, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from peer import STORE, Job


class State(TypedDict):
    done: int
    results: Annotated[list[Optional[str]], operator.add]


def chain(job: Job) -> Any:
    """A node with an edge to itself, which spares LangGraph a graph with a node for each step."""

    def advance(state: State) -> dict[str, object]:
        result = job.body()
        done = state["done"] + 1
        return {"done": done} if result is None else {"done": done, "results": [result]}

    def route(state: State) -> Any:
        return "advance" if state["done"] < job.steps else END

    graph = StateGraph(State).add_node(advance).add_edge(START, "advance")
    return graph.add_conditional_edges("advance", route)


def fan(job: Job) -> Any:
    def scatter(_: State) -> list[Any]:
        return [Send("spread", number) for number in range(job.steps)]

    def spread(_: int) -> dict[str, object]:
        return {"results": [job.body()]}

    def gather(state: State) -> dict[str, object]:
        job.body()
        return {"done": len(state["results"])}

    graph = StateGraph(State).add_node(spread).add_node(gather)
    return graph.add_conditional_edges(START, scatter).add_edge("spread", "gather")


def open_saver() -> tuple[sqlite3.Connection, Any]:
    connection = sqlite3.connect(STORE, check_same_thread=False)
    connection.execute("PRAGMA synchronous=FULL")
    saver = SqliteSaver(connection)
    saver.setup()
    return connection, saver


def main() -> None:
    job = Job()
    connection, saver = open_saver()
    workflow = (fan(job) if job.fans_out else chain(job)).compile(checkpointer=saver)

    def run(number: int) -> int:
        config = {"configurable": {"thread_id": str(number)}, "recursion_limit": job.steps + 10}
        return int(workflow.invoke({"done": 0, "results": []}, config, durability="sync")["done"])

    began = time.perf_counter()
    done = run(0) if job.runs == 1 else sum(ThreadPoolExecutor(job.runs).map(run, range(job.runs)))
    seconds = time.perf_counter() - began

    job.inspect(connection)
    job.finish(done, seconds)


if __name__ == "__main__":
    main()
