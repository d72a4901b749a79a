import asyncio
import os
import subprocess
import sys
import threading

from massloop.adapters.sandbox.container.pipe import Pipe
from tests.support.environment_contract import HOLDS_ITS_OUTPUT


def test_a_writer_that_holds_the_pipes_lock_does_not_hold_the_event_loop():
    reader, writer = os.pipe()
    child = subprocess.Popen([sys.executable, "-c", HOLDS_ITS_OUTPUT], stdout=writer, stderr=-1)
    os.close(writer)
    child.stderr.read(1)
    rescue = threading.Timer(20, child.kill)

    async def scenario():
        heard = []
        await asyncio.sleep(0.2)
        pipe = Pipe(reader, heard.append)
        await asyncio.sleep(0.1)
        assert child.poll() is None
        assert rescue.is_alive()
        child.kill()
        child.communicate()
        pipe.read()
        pipe.close()
        return b"".join(heard)

    rescue.start()
    try:
        assert asyncio.run(scenario()) == b"begun"
    finally:
        rescue.cancel()
