"""Calls a server with the official MCP or A2A SDK, and prints what it saw as JSON."""

import asyncio
import json
import sys

kind, url, bearer = sys.argv[1:]
headers = {"Authorization": bearer}


async def mcp():
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    seen = []
    for mode in ["auto", "legacy"]:
        http = httpx2.AsyncClient(headers=headers)
        async with Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as it:
            tools = (await it.list_tools()).tools
            done = (await it.call_tool("s", {"n": 2})).structured_content
            again = await it.call_tool("skep_run_status", {"run": done["run"]})
            bad = await it.call_tool("s", {"n": "two"})
            seen.append(
                {
                    "tools": [tool.name for tool in tools],
                    "results": [done["result"], again.structured_content["result"]],
                    "refused": bad.is_error and "`n`" in bad.content[0].text,
                }
            )
    return seen


async def a2a():
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.helpers import get_data_parts, new_data_message, new_text_message
    from a2a.types import CancelTaskRequest, GetTaskRequest, Role, SendMessageRequest, TaskState

    seen = []
    for streaming in [False, True]:
        config = ClientConfig(streaming=streaming, httpx_client=httpx.AsyncClient(headers=headers))
        client = await create_client(f"{url}/a2a/s", config)

        async def send(message, client=client):
            events = [it async for it in client.send_message(SendMessageRequest(message=message))]
            return await client.get_task(GetTaskRequest(id=events[0].task.id))

        done = await send(new_data_message({"n": 2}, role=Role.ROLE_USER))
        asking = await send(new_text_message("100", role=Role.ROLE_USER))
        answered = await send(new_text_message("Yes, go", task_id=asking.id, role=Role.ROLE_USER))
        unwanted = await send(new_text_message("100", role=Role.ROLE_USER))
        cancelled = await client.cancel_task(CancelTaskRequest(id=unwanted.id))
        tasks = [done, asking, answered, cancelled]
        seen.append(
            {
                "states": [TaskState.Name(task.status.state) for task in tasks],
                "question": asking.status.message.parts[0].text,
                "results": [get_data_parts(it.artifacts[0].parts)[0] for it in (done, answered)],
            }
        )
    return seen


print(json.dumps(asyncio.run({"mcp": mcp, "a2a": a2a}[kind]())))
