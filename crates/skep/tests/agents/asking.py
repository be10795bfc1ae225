"""A server of the official SDK, whose tool needs a person's answer."""

from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("shop")


class Wanted(BaseModel):
    amount: int


def how_much():
    return Elicit("How much?", Wanted)


@server.tool()
async def refund(wanted: Annotated[Wanted, Resolve(how_much)]) -> str:
    return f"refunded {wanted.amount}"


server.run()
