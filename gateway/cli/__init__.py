"""The weirgate command. Exit status: 0 done, 1 a check was not met, 2 bad usage or input."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from gateway.cli.check import check
from gateway.cli.serve import serve

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback prints local variables, and those hold keys.
    pretty_exceptions_enable=False,
)
app.command()(serve)
app.command()(check)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"weirgate {version('weirgate')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A guardrail proxy for OpenAI-compatible models."""
    # Standard output is left to the audit log.
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("weirgate: %(message)s"))
    logger = logging.getLogger("weirgate")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def main() -> None:
    app(prog_name="weirgate")
