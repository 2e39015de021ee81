"""Programs and samples that a test cannot do without. A missing one skips it, by name."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = Path(os.environ.get("HEADWATER_SAMPLES") or ROOT.parent / "shared" / "samples")
_MINIO = Path.home() / ".cache/headwater/minio/bin"  # Where .ci/run puts it.

_DEBIAN_PACKAGES = {
    "initdb": "postgresql",
    "postgres": "postgresql",
    "mysql": "mariadb-client",
    "mysqldump": "mariadb-client",
    "mariadbd": "mariadb-server",
    "mariadb-install-db": "mariadb-server",
    "sshd": "openssh-server",
    "ssh-keygen": "openssh-client",
    "promtool": "prometheus",
    "mosquitto_passwd": "mosquitto",
    "mosquitto_pub": "mosquitto-clients",
    "mosquitto_sub": "mosquitto-clients",
    "script": "bsdutils",
    "systemd-analyze": "systemd",
}


def needs(program):
    """The path of a program, or of the library `libfaketime`."""
    if program == "libfaketime":
        found = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
    else:
        postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        folders = [*os.get_exec_path(), "/usr/sbin", *postgres, str(_MINIO)]
        found = shutil.which(program, path=os.pathsep.join(folders))
    if not found:
        debian = f"Debian's {_DEBIAN_PACKAGES.get(program, program)}"
        package = "conda-forge's minio-server" if program == "minio" else debian
        pytest.skip(f"needs {program}, from {package}", allow_module_level=True)
    return str(found)


def sample(relative=""):
    """The path of a third-party sample, which is read where it lies."""
    path = SAMPLES / relative
    if not path.exists():
        pytest.skip(f"needs the sample {path}", allow_module_level=True)
    return path
