"""An agent made with the official A2A SDK. It prints its port."""

import asyncio
import socket
from pathlib import Path

import uvicorn
from a2a.helpers import (
    get_data_parts,
    get_message_text,
    new_data_part,
    new_task_from_user_message,
    new_text_message,
    new_text_part,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette


class Executor(AgentExecutor):
    async def execute(self, context, queue):
        text = get_message_text(context.message)
        if text == "greet":
            return await queue.enqueue_event(new_text_message("hello"))
        task = context.current_task or new_task_from_user_message(context.message)
        if context.current_task is None:
            await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)

        def say(words):
            return updater.new_agent_message([new_text_part(words)])

        if text == "paint":
            with Path("begun").open("a") as begun:
                begun.write(f"{task.id}\n")
            return await updater.requires_input(say("Which colour?"))
        if text == "fail":
            return await updater.failed(say("out of paint"))
        await updater.start_work()
        await asyncio.sleep(600 if text == "hang" else 0.1)
        data = get_data_parts(context.message.parts)
        part = new_data_part({"twice": data[0]["n"] * 2}) if text == "double" else None
        await updater.add_artifact([part or new_text_part(f"painted {text}")])
        await updater.complete()

    async def cancel(self, context, queue):
        Path("cancelled").write_text("yes\n")
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
interface = AgentInterface(
    url=f"http://127.0.0.1:{port}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
)
card = AgentCard(name="painter", supported_interfaces=[interface], capabilities=AgentCapabilities())
handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
app = Starlette(routes=create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/rpc"))
print(port, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
