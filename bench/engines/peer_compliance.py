"""The graph of examples/compliance on LangGraph, with the same rules. Arguments: COUNT RATE.

One transaction follows another, which is faster there than threads are. Histories are kept in
LangGraph's own SQLite store.
"""

import json
import operator
import sqlite3
import sys
import time
from typing import Annotated, Any, TypedDict

import transactions
from langgraph.graph import END, START, StateGraph
from langgraph.store.sqlite import SqliteStore
from langgraph.types import interrupt
from peer_langgraph import open_saver

sys.path.insert(0, str(transactions.EXAMPLE))
import rules


class State(TypedDict):
    transaction: dict[str, Any]
    flags: Annotated[list[Any], operator.add]
    analysis: dict[str, Any]


def graph(store: Any) -> Any:
    def kyc(state: State) -> dict[str, object]:
        return {"flags": rules.kyc(state["transaction"])}

    def pattern(state: State) -> dict[str, object]:
        transaction = state["transaction"]
        kept = store.get(("history",), transaction["account"])
        history = kept.value if kept else {}
        store.put(("history",), transaction["account"], rules.extended(history, transaction))
        return {"flags": rules.pattern(transaction, history)}

    def sanctions(state: State) -> dict[str, object]:
        return {"flags": rules.sanctions(state["transaction"])}

    def analyst(state: State) -> dict[str, object]:
        analysis = rules.analysis(state["flags"])
        store.put(("why",), state["transaction"]["id"], analysis)
        return {"analysis": analysis}

    def alert(state: State) -> None:
        interrupt(state["analysis"]["reasons"])

    built = StateGraph(State).add_node(analyst).add_node(alert)
    # Each check routes by itself, which spares LangGraph a node that joins them.
    for check in (kyc, pattern, sanctions):
        built.add_node(check).add_edge(START, check.__name__)
        built.add_conditional_edges(check.__name__, lambda it: "analyst" if it["flags"] else END)
    return built.add_conditional_edges(
        "analyst", lambda it: "alert" if it["analysis"]["suspicious"] else END
    )


def main() -> None:
    count, rate = int(sys.argv[1]), float(sys.argv[2])
    _, saver = open_saver()
    shared = sqlite3.connect("store.db", check_same_thread=False, isolation_level=None)
    shared.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
    store = SqliteStore(shared)
    store.setup()
    workflow = graph(store).compile(checkpointer=saver)
    stream, delays, alerts = transactions.stream(count), [], 0

    began = time.perf_counter()
    for numbers, times in transactions.paced(count, rate):
        for number, due in zip(numbers, times):
            config = {"configurable": {"thread_id": str(number)}}
            state = workflow.invoke({"transaction": stream[number]}, config, durability="sync")
            alerts += "__interrupt__" in state
            delays.append(time.time() - due)
    print(json.dumps({"seconds": time.perf_counter() - began, "alerts": alerts, "delays": delays}))


if __name__ == "__main__":
    main()
