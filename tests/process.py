"""The weirgate command, run as users run it."""

import asyncio
import os
import re
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress

COMMAND = (sys.executable, "-m", "gateway.cli")


async def run_command(*arguments, **environment):
    process = await asyncio.create_subprocess_exec(
        *COMMAND, *map(str, arguments), stdout=PIPE, stderr=PIPE, env={**os.environ, **environment}
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(), 120)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return process.returncode, out.decode(), err.decode()


async def serve(rig, *arguments):
    """Starts `weirgate serve` on a free port, and points the rig at it."""
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "serve", "--port", "0", *map(str, arguments), stdout=PIPE, stderr=PIPE
    )

    async def stop():
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()

    rig.cleanup.push_async_callback(stop)
    log = ""
    async with asyncio.timeout(400):
        while not (ready := re.search(r"guarding \S+ on (http://\S+)/v1 ", log)):
            output = await process.stderr.read(65536)
            assert output, log
            log += output.decode(errors="replace")
    rig.connect(ready[1])
    return process
