"""Checks an SSH server's key, against fingerprints or files of known hosts."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from clients.remote.files import Unreachable
from models.config.remote import SFTP_PORT, Sftp
from models.extras import require

_USUAL_FILES = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    **{f"ecdsa-sha2-nistp{bits}": [f"ecdsa-sha2-nistp{bits}"] for bits in (256, 384, 521)},
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
}


class HostKeyCheck:
    """The check of one login. The files are read for each, so a mended one needs no restart."""

    def __init__(self, host: str, port: int, access: Sftp) -> None:
        self._paramiko = require("paramiko", "sftp")
        self._name = host if port == SFTP_PORT else f"[{host}]:{port}"
        self._access = access
        self._known = [] if access.host_key else self._read_known()
        self._client: Any = None

    def policy(self) -> Any:
        """For paramiko, which is given no keys, and so asks it about every one."""
        policy = self._paramiko.MissingHostKeyPolicy()
        policy.missing_host_key = self._check
        return policy

    def unknown_algorithms(self) -> list[str]:
        """A server has keys of several kinds, and must show one of a kind that we know."""
        kinds = {key.get_name() for key in self._known}
        others = (names for kind, names in _ALGORITHMS.items() if kinds and kind not in kinds)
        return [name for names in others for name in names]

    def hang_up(self) -> None:
        if self._client:
            self._client.close()

    def _check(self, client: Any, _: str, key: Any) -> None:
        self._client = client
        if key.fingerprint in self._access.host_key or key in self._known:
            return
        is_other = self._access.host_key or self._known
        raise Unreachable(
            f"the host key of {self._name} is {'not the known one' if is_other else 'unknown'}, so "
            f"we did not log in; if its owner confirms {key.fingerprint} for its "
            f"{key.algorithm_name} key, give that as `host_key` under `sftp`"
        )

    def _read_known(self) -> list[Any]:
        hosts, keys, revoked = self._paramiko.hostkeys, [], []
        for line in self._lines():
            is_revoked = line.startswith("@revoked")
            with suppress(hosts.InvalidHostKey, self._paramiko.SSHException, ValueError):
                entry = hosts.HostKeyEntry.from_line(" ".join(line.split()[is_revoked:]))
                if entry and is_revoked:
                    revoked.append(entry.key)
                elif entry and any(map(self._is_our_name, entry.hostnames)):
                    keys.append(entry.key)
        return [key for key in keys if key not in revoked]

    def _is_our_name(self, written: str) -> bool:
        if written.startswith("|1|"):
            return bool(written == self._paramiko.HostKeys.hash_host(self._name, written))
        return written.lower() == self._name

    def _lines(self) -> list[str]:
        lines, given = [], self._access.known_hosts
        for file in [given] if given else (Path(it).expanduser() for it in _USUAL_FILES):
            try:
                lines += file.read_text("utf-8-sig", errors="replace").splitlines()
            except OSError as error:
                if given:
                    raise Unreachable(f"cannot read {given}: {error.strerror}") from None
        return [line for line in map(str.strip, lines) if line and not line.startswith("#")]
