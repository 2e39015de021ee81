import subprocess
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from app.dashboard.api.server import check_web
from app.demo.local.ports import free_port
from app.project import load_project
from models.config.loader import Role
from tests.support import needs
from tests.support.processes import PROGRAMS

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("unit", sorted(DEPLOY.glob("*.service")), ids=lambda unit: unit.name)
def test_systemd_finds_no_fault_in_a_unit(unit, tmp_path):
    here = tmp_path / unit.name
    here.write_text(unit.read_text().replace("/opt/headwater/bin", str(PROGRAMS)))
    command = [needs("systemd-analyze"), "verify", "--man=no", here]
    verdict = subprocess.run(command, capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stderr
    assert unit.name not in verdict.stderr


def test_the_compose_config_loads_and_names_the_compose_services(monkeypatch):
    monkeypatch.setenv("HEADWATER_TOKEN", "secret")
    config = load_project(DEPLOY / "config/headwater.yaml", Role.ALL).config
    services = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
    assert check_web(config) == []
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert advertised == f"PLAINTEXT://{config.kafka.servers}"
    assert services["worker"]["ports"] == [f"127.0.0.1:6066:{config.web.listen.port}"]
    assert f"spool:{config.edge.spool.path.parent}" in services["edge"]["volumes"]
    mounts = [v for service in services.values() for v in service["volumes"] if v[0] == "."]
    assert all((DEPLOY / mount.split(":")[0]).exists() for mount in mounts)


@pytest.mark.parametrize(("own", "other"), [("edge", "worker"), ("worker", "edge")])
def test_a_process_is_given_its_own_secrets_and_not_the_others(own, other):
    unit = (DEPLOY / f"headwater-{own}.service").read_text().splitlines()
    given = [line for line in unit if line.startswith("EnvironmentFile=")]
    assert given == [f"EnvironmentFile=-/etc/headwater/{own}/environment"]
    assert f"InaccessiblePaths=-/etc/headwater/{other}" in unit
    service = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"][own]
    assert f"./secrets/{own}:/run/secrets:ro" in service["volumes"]
    assert f"secrets/{other}" not in str(service)


def test_the_image_gets_every_package():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    let_in = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    assert {f"!{package}" for package in build["targets"]["wheel"]["packages"]} <= set(let_in)


def test_mosquitto_starts_with_the_compose_settings(processes, tmp_path):
    settings = (DEPLOY / "mosquitto.conf").read_text()
    here = settings.replace("listener 1883", f"listener {free_port()} 127.0.0.1")
    (tmp_path / "mosquitto.conf").write_text(here.replace("/mosquitto/data", str(tmp_path)))
    broker = processes.spawn(needs("mosquitto"), "-c", tmp_path / "mosquitto.conf")
    assert "Error" not in broker.wait_for_output(" running").output()
