"""An MQTT broker on loopback: Mosquitto where it is installed, or else amqtt."""

import asyncio
import getpass
import os
import shutil
import sys
from pathlib import Path

from app.demo.local.child import Child
from app.demo.local.ports import LOOPBACK, is_listening, require_free
from models.extras import require


def start_mqtt(folder: Path, port: int) -> Child:
    if mosquitto := shutil.which("mosquitto"):
        return start_mosquitto(mosquitto, folder, port)
    require("amqtt", "local")
    return _start("amqtt", [sys.executable, "-Pm", __name__, str(port)], folder, port)


def start_mosquitto(program: str, folder: Path, port: int, *more_settings: str) -> Child:
    folder.mkdir(parents=True, exist_ok=True)
    settings = [
        f"listener {port} {LOOPBACK}",
        "allow_anonymous true",
        "max_queued_messages 0",  # Or it drops what an absent edge has not yet taken.
        "set_tcp_nodelay true",
        "persistence true",
        f"persistence_location {folder.resolve()}/",
        # Started by root, it would otherwise become a user that cannot write to the folder.
        *([f"user {getpass.getuser()}"] if os.geteuid() == 0 else []),
        *more_settings,
    ]
    # It refuses some settings twice over, so the last of each name is kept.
    by_name = {line.split()[0]: line for line in settings}
    file = folder / "mosquitto.conf"
    file.write_text("".join(f"{line}\n" for line in by_name.values()))
    return _start("Mosquitto", [program, "-c", str(file)], folder, port)


def _start(name: str, command: list[str], folder: Path, port: int) -> Child:
    require_free(port, name, "stop what is using it")
    folder.mkdir(parents=True, exist_ok=True)
    child = Child(name, command, folder / "mqtt.log")
    try:
        child.wait_until(lambda: is_listening(port))
    except BaseException:
        child.kill()
        raise
    return child


async def _serve_amqtt(port: int) -> None:
    """It never redelivers an unacknowledged message: good for a demo, but not for real data."""
    from amqtt.broker import Broker

    settings = {
        "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}},
        # It admits everybody. AnonymousAuthPlugin would too, but then no session gets a queue.
        "plugins": {"amqtt.plugins.base.BaseAuthPlugin": {}},
    }
    await Broker(settings).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve_amqtt(int(sys.argv[1])))
