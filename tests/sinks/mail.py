"""A real SMTP server on loopback that keeps what it is sent."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.support import free_port


class MailServer:
    """It answers 550 for each address in `unknown`."""

    def __init__(self):
        self.unknown = set()
        self._delivered = []
        self._server = Controller(self, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
        self._server.start()

    def url(self, recipients):
        return f"mailto://127.0.0.1:{self._server.port}?from=headwater@example.org&{recipients}"

    def subjects(self, address):
        return [subject for to, subject in self._delivered if to == address]

    def close(self):
        self._server.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        subject = message_from_bytes(envelope.content, policy=policy.default)["Subject"]
        self._delivered += [(address, str(subject)) for address in envelope.rcpt_tos]
        return "250 OK"
