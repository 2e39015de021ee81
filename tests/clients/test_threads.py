import subprocess
import sys

HANGING = """
import asyncio, threading
from clients.threads import in_own_thread

async def main():
    hung = [asyncio.create_task(in_own_thread(threading.Event().wait)) for _ in range(50)]
    await asyncio.sleep(0)
    print(await in_own_thread(sum, [1, 2]))

asyncio.run(main())
"""


def test_calls_that_hang_hold_up_neither_another_call_nor_the_exit():
    done = subprocess.run([sys.executable, "-c", HANGING], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"3\n", b"")
