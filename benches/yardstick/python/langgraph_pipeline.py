"""A fan-out of three model calls in a row for each item, on LangGraph's SQLite checkpointer."""

import json
import operator
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import job
import uvloop
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send


class Finished(TypedDict):
    outputs: Annotated[list[str], operator.add]


class Item(Finished):
    text: str


async def main() -> None:
    async with (
        job.http_client() as http,
        AsyncSqliteSaver.from_conn_string("state/checkpoints.db") as saver,
    ):
        model = ChatOpenAI(
            model=job.MODEL, http_async_client=http, streaming=True, stream_usage=True
        )

        async def call(state: Item) -> dict[str, str]:
            return {"text": str((await model.ainvoke(state["text"])).text)}

        async def last(state: Item) -> dict[str, list[str]]:
            return {"outputs": [(await call(state))["text"]]}

        def fan_out(state: Finished) -> list[Send]:
            items = map(json.loads, Path("items.jsonl").read_text().splitlines())
            return [Send("each", {"text": f"{item['id']}: {item['text']}"}) for item in items]

        each = StateGraph(Item, output_schema=Finished)
        each.add_node("one", call).add_node("two", call).add_node("three", last)
        each.add_edge(START, "one").add_edge("one", "two").add_edge("two", "three")
        whole = StateGraph(Finished).add_node("each", each.compile())
        whole.add_conditional_edges(START, fan_out)
        config: RunnableConfig = {
            "max_concurrency": int(sys.argv[1]),
            "configurable": {"thread_id": "bench"},
        }
        state = await whole.compile(saver).ainvoke(Finished(outputs=[]), config)
        rows = (json.dumps({"output": output}) + "\n" for output in state["outputs"])
        Path("out.jsonl").write_text("".join(rows))


uvloop.run(main())
