"""MinIO and OpenSSH's SFTP server, on loopback."""

import getpass
import json
import os
import subprocess
import urllib.request
import uuid
from contextlib import suppress

from app.demo.local.child import Child
from app.demo.local.ports import LOOPBACK, free_port, is_listening
from tests.support.needs import needs

ACCESS_KEY, SECRET_KEY = "test-access", "s3cret/test-key"


class Minio:
    def __init__(self, folder):
        self.folder, self.port, self.child = folder, free_port(), None
        self.endpoint = f"http://{LOOPBACK}:{self.port}"
        self.sftp_port = free_port()  # Unlike an sshd of ours, it can take a password.
        import s3fs  # Only the runs that need it pay for it.

        self.fs = s3fs.S3FileSystem(
            endpoint_url=self.endpoint, key=ACCESS_KEY, secret=SECRET_KEY, use_listings_cache=False
        )

    def start(self):
        env = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off")
        env |= {"HOME": str(self.folder), "MINIO_CI_CD": "on"}  # It may then use the root disk.
        command = [needs("minio"), "server", "--address", f"{LOOPBACK}:{self.port}"]
        _keygen("-q", "-t", "ed25519", "-N", "", "-f", key := self.folder / "host")
        self.fingerprint = _keygen("-l", "-f", key).split()[1]
        command += [f"--sftp=address={LOOPBACK}:{self.sftp_port}", f"--sftp=ssh-private-key={key}"]
        self.child = Child("MinIO", [*command, self.folder / "data"], self.folder / "log", env=env)
        self.child.wait_until(self._is_ready)
        return self

    def stop(self):
        if self.child:
            self.child.kill()

    def _is_ready(self):
        with suppress(OSError), urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster"):
            return True


class Bucket:
    """A new bucket, as a test sees it."""

    def __init__(self, server):
        self.server, self.fs, self.name = server, server.fs, f"t{uuid.uuid4().hex[:10]}"
        self.fs.mkdir(self.name)

    def section(self, folder, link=None):
        """`path` and `s3`, for a sink or a source."""
        endpoint = f"http://{link.address}" if link else self.server.endpoint
        access = {"endpoint": endpoint, "access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
        return {"path": f"s3://{self.name}/{folder}", "s3": access}

    def keys_for(self, folder, *actions):
        """`s3`, with temporary keys that may list that folder, and do only this below it."""
        import botocore.session

        arn, actions = f"arn:aws:s3:::{self.name}", [f"s3:{it}Object" for it in actions]
        within = {"StringLike": {"s3:prefix": [f"{folder}/*"]}}
        grants = [
            {"Action": ["s3:ListBucket"], "Resource": [arn], "Condition": within},
            {"Action": actions, "Resource": [f"{arn}/{folder}/*"]},
        ]
        policy = {"Version": "2012-10-17", "Statement": [it | {"Effect": "Allow"} for it in grants]}
        sts = botocore.session.Session().create_client(
            "sts",
            "us-east-1",
            endpoint_url=self.server.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
        )
        keys = sts.assume_role(
            RoleArn="arn:minio:iam:::role/any", RoleSessionName="test", Policy=json.dumps(policy)
        )["Credentials"]
        return {
            "endpoint": self.server.endpoint,
            "access_key": keys["AccessKeyId"],
            "secret_key": keys["SecretAccessKey"],
            "session_token": keys["SessionToken"],
        }

    def names(self, folder):
        start = f"{self.name}/{folder}/"
        return sorted(it.removeprefix(start) for it in self.fs.find(self.name, prefix=f"{folder}/"))

    def put(self, name, content):
        self.fs.pipe_file(f"{self.name}/{name}", content)

    def get(self, name):
        return self.fs.cat_file(f"{self.name}/{name}")

    def copy_to(self, folder, parent):
        """Makes the folder of that name here hold what a reader of the bucket would see."""
        wanted = {parent / folder / it: it for it in self.names(folder) if it[0] != "."}
        for file in (parent / folder).rglob("*"):
            if file.is_file() and file not in wanted:
                file.unlink()
        for file, name in wanted.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                file.write_bytes(self.get(f"{folder}/{name}"))


class Sshd:
    """Serves this machine's files to the present user, who logs in with `key`."""

    def __init__(self, folder):
        self.folder, self.port, self.child = folder, free_port(), None
        self.key = self.new_key("client")
        self.host_keys = [self.new_key(f"host-{kind}", kind) for kind in ("ed25519", "ecdsa")]
        self.fingerprint = _keygen("-l", "-f", self.host_keys[0]).split()[1]

    def new_key(self, name, kind="ed25519"):
        _keygen("-q", "-t", kind, "-N", "", "-f", self.folder / name)
        return self.folder / name

    def start(self):
        settings = [f"ListenAddress {LOOPBACK}:{self.port}", "PidFile none", "StrictModes no"]
        settings += [f"AuthorizedKeysFile {self.key}.pub", "PasswordAuthentication no"]
        settings += ["KbdInteractiveAuthentication no", "DisableForwarding yes"]
        settings += ["Subsystem sftp internal-sftp", f"ForceCommand internal-sftp -d {self.folder}"]
        settings += [f"HostKey {key}" for key in self.host_keys]
        (config := self.folder / "sshd_config").write_text("\n".join(settings))
        if os.geteuid() == 0:  # Where it drops its privileges. Its service would make that.
            os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103
        self.child = Child("sshd", [needs("sshd"), "-D", "-e", "-f", config], self.folder / "log")
        self.child.wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.child:
            self.child.kill()

    def url(self, path, link=None):
        return f"sftp://{getpass.getuser()}@{LOOPBACK}:{(link or self).port}{path}"

    def section(self, path, link=None):
        """`path` and `sftp`, for a source."""
        access = {"key": str(self.key), "host_key": self.fingerprint}
        return {"path": self.url(path, link), "sftp": access}


def _keygen(*arguments):
    return subprocess.check_output([needs("ssh-keygen"), *arguments], text=True)
