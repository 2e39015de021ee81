"""Apicurio, a real schema registry. A test module imports the fixture `apicurio`.

Current releases have Confluent's API at /apis/ccompat/v7. To test against one that is running, set
HEADWATER_TEST_APICURIO to its host:port. Otherwise a release that can be run from Maven's archive
is started, which is from before v7.
"""

import os
import tarfile
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from app.demo.local.child import Child
from app.demo.local.java import cache_folder, java_program
from app.demo.local.ports import LOOPBACK, free_port

API = "/apis/ccompat/v7"
VERSION, ITS_API = "2.3.1.Final", "/apis/ccompat/v6"


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    """The URL of its Confluent API. Compatibility is NONE until a test sets it."""
    if address := os.environ.get("HEADWATER_TEST_APICURIO"):
        yield f"http://{address}{API}"
        return
    port = free_port()
    url = f"http://{LOOPBACK}:{port}{ITS_API}"
    options = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx300m"]
    options += [f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={port}"]
    command = [java_program("java"), *options, "-jar", next(_unpacked().rglob("*-runner.jar"))]
    folder = tmp_path_factory.mktemp("apicurio")
    server = Child("Apicurio", command, folder / "log", cwd=folder)
    try:
        server.wait_until(lambda: _answers(f"{url}/subjects"))
        yield url
    finally:
        server.kill()


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=10):
        return True
    return False


def _unpacked():
    from jgo.maven import MavenContext

    folder = cache_folder() / f"apicurio-{VERSION}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        mirror = os.environ.get("HEADWATER_MAVEN_URL")
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="download-") as scratch:
            maven = MavenContext(
                repo_cache=Path(scratch, "repository"),
                remote_repos={"mirror": mirror.rstrip("/")} if mirror else None,
                timeout=120,
            )
            release = maven.project("io.apicurio", "apicurio-registry-app").at_version(VERSION)
            with tarfile.open(
                release.artifact(classifier="all", packaging="tar.gz").resolve()
            ) as tar:
                tar.extractall(Path(scratch, "app"), filter="data")
            Path(scratch, "app").rename(folder)
    return folder
