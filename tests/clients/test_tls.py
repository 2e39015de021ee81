import asyncio
import ssl
import subprocess

import pytest

from clients.tls import tls_context
from models.config.base import Tls
from tests.support import needs


async def test_a_home_made_authority_is_trusted_for_its_own_names_only(tmp_path):
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "names").write_text("subjectAltName=DNS:broker")
    for command in (
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=ca",
        f"req -new {new_key} -keyout key.pem -out request -subj /CN=broker",
        "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out cert.pem",
    ):
        subprocess.run([needs("openssl"), *command.split()], cwd=tmp_path, check=True)

    def context(server=False, **files):
        return tls_context(Tls.model_validate(files, context={"folder": tmp_path}), server=server)

    theirs, ours = context(True, cert="cert.pem", key="key.pem"), context(ca="ca.pem")
    server = await asyncio.start_server(lambda _, it: it.close(), "127.0.0.1", 0, ssl=theirs)
    address = server.sockets[0].getsockname()
    try:
        _, writer = await asyncio.open_connection(*address, ssl=ours, server_hostname="broker")
        writer.close()
        with pytest.raises(ssl.SSLCertVerificationError):
            await asyncio.open_connection(*address, ssl=ours, server_hostname="another")
    finally:
        server.close()
