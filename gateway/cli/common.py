"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from gateway.policy.loading import PolicyError, load_policy
from gateway.policy.schema import Policy

NOT_MET = 1
BAD_INPUT = 2

PolicyOption = Annotated[
    str, typer.Option("--policy", metavar="FILE|PRESET", help="A policy file, or a preset's name.")
]


def fail(message: str, status: int = BAD_INPUT) -> NoReturn:
    for line in message.splitlines():
        typer.echo(f"weirgate: {line}", err=True)
    raise typer.Exit(status)


def read_policy(source: str) -> Policy:
    try:
        return load_policy(source)
    except PolicyError as error:
        fail(str(error))


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Names the policy in errors that come from putting it to use."""
    try:
        yield
    except PolicyError as error:
        fail(f"{source}: {error}")
