"""Mosquitto and PostgreSQL, on loopback."""

import logging
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import paho.mqtt.client
import paho.mqtt.publish
from paho.mqtt.enums import CallbackAPIVersion

from app.demo.local.child import Child
from app.demo.local.mqtt import start_mosquitto
from app.demo.local.ports import LOOPBACK, free_port, is_listening
from tests.support.needs import needs

# It logs an error at the end of every connection that `publish` makes.
logging.getLogger("paho.mqtt.client").setLevel(logging.CRITICAL)


class Mosquitto:
    """Keeps sessions and queues across `stop` and `start`."""

    def __init__(self, folder, *settings):
        self.folder, self.settings, self.port = folder, settings, free_port()
        self.host = LOOPBACK
        self.address = f"{LOOPBACK}:{self.port}"
        self.url = f"mqtt://{self.address}"
        self.child = None

    def start(self):
        self.child = start_mosquitto(needs("mosquitto"), self.folder, self.port, *self.settings)
        return self

    def stop(self):
        if self.child:
            self.child.stop()

    def kill(self):
        self.child.kill()

    def restart(self, *settings):
        """Any `settings` are lines of mosquitto.conf, and replace those given before."""
        self.stop()
        self.settings = settings or self.settings
        return self.start()

    def with_websockets(self, *settings):
        """Restarts it with a second listener, which `settings` are for. Returns its address."""
        port, folder = free_port(), self.folder / "listeners"
        folder.mkdir(exist_ok=True)
        lines = [f"listener {port} {LOOPBACK}", "protocol websockets", "socket_domain ipv4"]
        (folder / "websockets.conf").write_text("\n".join([*lines, *settings, ""]))
        self.restart(f"include_dir {folder}")
        self.child.wait_until(lambda: is_listening(port))
        return f"{LOOPBACK}:{port}"

    def publish(self, topic, *payloads, qos=1, retain=False):
        messages = [(topic, payload, qos, retain) for payload in payloads]
        paho.mqtt.publish.multiple(messages, hostname=LOOPBACK, port=self.port)


class Subscriber:
    """Keeps a broker's messages on a topic filter. Each one's `timestamp` is monotonic."""

    def __init__(self, broker, topics):
        self.messages, subscribed = [], threading.Event()
        self._client = client = paho.mqtt.client.Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe(topics, qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.connect(broker.host, broker.port)
        client.loop_start()
        assert subscribed.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


class Postgres:
    def __init__(self):
        self.port = free_port()
        self.child = None
        self._programs = Path(needs("initdb")).resolve().parent
        # PostgreSQL refuses to run as root, and no other user may enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="headwater-postgres-"))
        self._options = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self._options["user"] = "nobody"
        initdb = [self._programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust"]
        initdb += ["--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)

    def url(self, database="postgres"):
        return f"postgresql://postgres@{LOOPBACK}:{self.port}/{database}"

    def start(self, sync=False):
        command = [self._programs / "postgres", "-D", "data", "-k", "", "-c", f"fsync={sync}"]
        command += ["-h", LOOPBACK, "-p", str(self.port)]
        self.child = Child("PostgreSQL", command, self.folder / "log", **self._options)
        self.child.wait_until(lambda: "ready to accept" in self.child.output())
        return self

    def stop(self):
        if self.child:
            self.child.stop(how=signal.SIGINT)  # SIGTERM would wait for its clients.

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)
