"""nginx on loopback, as a reverse proxy with its default limits."""

import os
import pwd

from app.demo.local.child import Child
from app.demo.local.ports import LOOPBACK, free_port, is_listening
from tests.support.needs import needs

_CONFIG = """
daemon off;
master_process off;
{user}
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log access.log;
    {temporary}
    server {{
        listen {address} {ssl};
        {directives}
    }}
}}
"""
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx:
    """One `server` block, made of `directives`. `tls` is what `self_signed` gives.

    with Nginx(folder, "location /site/ { proxy_pass http://127.0.0.1:6066/; }") as nginx:
    """

    def __init__(self, folder, *directives, tls=None):
        self.folder, self.directives, self.tls = folder / "nginx", directives, tls
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.child = None

    def start(self):
        self.folder.mkdir(exist_ok=True)
        directives = list(self.directives)
        if self.tls:
            directives.append(f"ssl_certificate {self.tls['cert']};")
            directives.append(f"ssl_certificate_key {self.tls['key']};")
        config = _CONFIG.format(
            # As root it would hand its folders to a user who may not enter pytest's.
            user=f"user {pwd.getpwuid(0).pw_name};" if os.geteuid() == 0 else "",
            temporary="\n".join(f"{it}_temp_path {it};" for it in _TEMPORARY),
            address=self.address,
            ssl="ssl" if self.tls else "",
            directives="\n".join(directives),
        )
        (self.folder / "nginx.conf").write_text(config)
        command = [needs("nginx"), "-e", "stderr", "-p", str(self.folder), "-c", "nginx.conf"]
        self.child = Child("nginx", command, self.folder / "log")
        self.child.wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.child:
            self.child.stop()

    def requests(self):
        """The lines of its access log."""
        return (self.folder / "access.log").read_text().splitlines()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
