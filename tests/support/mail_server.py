"""A real SMTP server on loopback, which keeps what it gets."""

from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from testbed.isolation import free_port


class _Server:
    def __init__(self, address):
        self.address = address
        self.recipients, self.mails = [], {}
        self.unknown, self.full = set(), set()  # Refused before the mail's text, and after it.
        self.on_mail = lambda: None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        (address,) = envelope.rcpt_tos
        if address in self.full:
            return "452 the mailbox is full"
        self.mails[address] = message_from_bytes(envelope.content, policy=policy.default)
        self.recipients.append(address)
        self.on_mail()
        return "250 OK"


@contextmanager
def mail_server():
    port = free_port()
    server = _Server(f"127.0.0.1:{port}")
    controller = Controller(server, "127.0.0.1", port, ready_timeout=90, server_hostname="localhost")
    controller.start()
    try:
        yield server
    finally:
        controller.stop()
