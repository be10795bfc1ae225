"""A FastAPI service, whose OpenAPI document FastAPI writes."""

import socket
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Form, Header, HTTPException, Query
from pydantic import BaseModel, Field


def check_key(authorization: Annotated[str, Header()] = ""):
    if authorization != "Bearer open-sesame":
        raise HTTPException(401)


app = FastAPI(dependencies=[Depends(check_key)])


class Part(BaseModel):
    name: str
    price: float = Field(gt=0)
    parts: list["Part"] = []
    note: str | None = None


@app.get("/parts/{name}", operation_id="find")
def find(
    name: str,
    tag: Annotated[list[str] | None, Query()] = None,
    x_trace: Annotated[str | None, Header()] = None,
):
    """Finds a part by its name."""
    return [name, tag, x_trace]


@app.post("/parts/", operation_id="add", status_code=201)
def add(part: Part, dry: bool = False):
    return {"dry": dry, "inner": [inner.name for inner in part.parts]}


@app.post("/login")
def login(user: Annotated[str, Form()]):
    return user


@app.delete("/parts/{number}", operation_id="remove", status_code=204)
def remove(number: int):
    pass


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
