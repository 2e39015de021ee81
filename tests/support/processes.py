"""Headwater's own processes, started as a user starts them."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from app.demo.local.child import Child
from tests.support.waiting import TIMEOUT_S

PROGRAMS = Path(sys.executable).parent

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Process:
    def __init__(self, command, log, env):
        self.command, self.log, self.env = [str(part) for part in command], log, env
        self.child = None

    @property
    def pid(self):
        return self.child.process.pid

    @property
    def running(self):
        return self.child.running

    def start(self):
        self.child = Child(self.log.stem, self.command, self.log, env=self.env, cwd=self.log.parent)
        return self

    def output(self):
        """Both streams, since the latest start."""
        return self.child.output()

    def wait_for_output(self, text):
        self.child.wait_until(lambda: text in self.output(), TIMEOUT_S)
        return self

    def wait_ready(self, web):
        """Until the worker that listens at `web` says that it is ready."""
        self.child.wait_until(lambda: is_ready(web), TIMEOUT_S)
        return self

    def wait(self):
        """Its exit status, once it ends by itself."""
        return self.child.process.wait(TIMEOUT_S)

    def stop(self, how=signal.SIGTERM):
        """Its exit status, which is -9 if it had to be killed."""
        self.child.stop(60, how)
        return self.child.process.returncode

    def kill(self):
        self.child.kill()

    def pause(self):
        self.child.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.child.process.send_signal(signal.SIGCONT)

    def restart(self):
        """With kill -9. For a clean restart, call `stop` and `start`."""
        self.kill()
        return self.start()


class Processes:
    """Starts processes in `folder`, where their logs go too."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def spawn(self, *command, env=None, label=None):
        log = self.folder / f"{label or Path(command[0]).name}-{len(self.started)}.log"
        self.started.append(Process(command, log, _environment(env)).start())
        return self.started[-1]

    def headwater(self, *arguments, config=None, env=None):
        env = _with_config(env, config)
        return self.spawn(PROGRAMS / "headwater", *arguments, env=env, label=arguments[0])

    def edge(self, config, env=None):
        return self.headwater("edge", config=config, env=env)

    def worker(self, config, env=None):
        return self.headwater("worker", config=config, env=env)

    def faust_worker(self, config, *arguments, env=None):
        command = (PROGRAMS / "faust", "-A", "app", "worker", *arguments)
        return self.spawn(*command, env=_with_config(env, config))

    def run(self, *arguments, config=None, env=None, **options):
        """Run a `headwater` command to its end, and give the CompletedProcess."""
        return subprocess.run(
            [PROGRAMS / "headwater", *map(str, arguments)],
            env=_environment(_with_config(env, config)),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
            **options,
        )

    def logs(self):
        return {p.log.name: p.log.read_text(errors="replace")[-6000:] for p in self.started}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()


def write_yaml(file, content, defaults=None):
    """`content` is YAML text or a dict. `defaults` fill in its sections, key by key."""
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False
    tree = dict((yaml.load(content) if isinstance(content, str) else content) or {})
    for section, default in (defaults or {}).items():
        given = tree.setdefault(section, default)
        if isinstance(default, dict):
            tree[section] = default | given
    yaml.dump(json.loads(json.dumps(tree, default=str)), file)
    return file


def http_get(address, path):
    with _direct.open(f"http://{address}{path}", timeout=30) as reply:
        return reply.read()


def current_reply(request):
    """The reply, of any status. That of a GET holds all that was committed before this call.

    A busy worker answers from a view that is behind, and gives the most seconds of that as `Age`.
    """
    began = time.monotonic()
    while True:
        waited_s = time.monotonic() - began
        try:
            reply = _direct.open(request, timeout=60)
        except urllib.error.HTTPError as refusal:
            return refusal
        if request.get_method() != "GET" or int(reply.headers.get("Age", 0)) <= waited_s:
            return reply
        reply.close()


def get_json(address, path):
    """The current answer, once the worker is no longer loading it."""
    request = urllib.request.Request(f"http://{address}{path}")
    deadline = time.monotonic() + TIMEOUT_S
    while (reply := current_reply(request)).status == 503 and time.monotonic() < deadline:
        reply.close()
        time.sleep(0.1)
    with reply:
        body = reply.read()
    assert reply.status == 200, (reply.status, body)
    return json.loads(body)


def is_ready(web):
    try:
        http_get(web, "/readyz")
    except OSError:
        return False
    return True


def family_of(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def survivors(family):
    alive = []
    for process in family:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def _with_config(env, config):
    return ({"HEADWATER_CONFIG": config} if config else {}) | (env or {})


def _environment(more):
    inherited = {name: value for name, value in os.environ.items() if name != "HEADWATER_CONFIG"}
    return inherited | {name: str(value) for name, value in (more or {}).items()}
