"""Sending each mail at most once. It is noted first, and the note goes only if the mail surely did not."""

import smtplib
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from sqlalchemy import column, delete, insert, select, table
from sqlalchemy.exc import IntegrityError

from jobfit.errors import JobfitError
from jobfit.features.mail.letters import Letter
from jobfit.features.mail.settings import MailSettings
from jobfit.section import split_address
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.upkeep import Upkeep, remove
from jobfit.units import DAY, printable

SENT = table("sent_mails", *map(column, ("id", "cluster", "week", "kind", "user", "time")))
_TIMEOUT_SECONDS = 60


class _NotTakenError(Exception):
    """The mail surely did not go."""


def sent_letters(store: Store, cluster: str, monday: date) -> set[tuple[str, str]]:
    """The kind and user of each."""
    query = select(SENT.c.kind, SENT.c.user).filter_by(cluster=cluster, week=str(monday))
    with store.engine.connect() as connection:
        return {(kind, user) for kind, user in connection.execute(query)}


def note_sent(store: Store, cluster: str, monday: date, kind: str, user: str) -> bool:
    """False if it was noted already, perhaps by another process."""
    row = {"cluster": cluster, "week": str(monday), "kind": kind, "user": user, "time": time.time()}
    with store.engine.connect() as connection:
        if store.is_sqlite:  # It must outlast a power cut too.
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
        try:
            connection.execute(insert(SENT), row)
        except IntegrityError:
            return False
        connection.commit()
    return True


def send_letters(
    store: Store, settings: Settings, monday: date, letters: Iterable[Letter]
) -> tuple[int, list[str]]:
    """Gives how many went, and why each of those that were refused was."""
    mail, cluster = settings.of(MailSettings), settings.daemon.cluster
    if not mail.sender:
        raise JobfitError("set mail.sender, the address that the mails come from")
    sent, count, refusals = sent_letters(store, cluster, monday), 0, []
    for letter in letters:
        if not letter.address or (letter.kind, letter.user) in sent:
            continue
        message = _message(letter, mail)
        try:
            with (_by_smtp if mail.smtp else _by_sendmail)(mail, letter.address) as hand_over:
                if not note_sent(store, cluster, monday, letter.kind, letter.user):
                    continue
                try:
                    hand_over(message)
                except _NotTakenError:
                    key = {"cluster": cluster, "week": str(monday), "kind": letter.kind, "user": letter.user}
                    with store.engine.begin() as connection:
                        connection.execute(delete(SENT).filter_by(**key))
                    raise
                count += 1
        except _NotTakenError as error:
            refusals.append(f"{letter.address}: {printable(str(error))}")
    return count, refusals


def _message(letter: Letter, mail: MailSettings) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"] = mail.sender, letter.address
    # A header would decode what looks like an encoded word, which may hold a line break.
    message["Subject"] = letter.subject.replace("=?", "= ?")
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=mail.sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(letter.body, cte="quoted-printable")
    return message


@contextmanager
def _by_smtp(mail: MailSettings, address: str) -> Iterator[Callable[[EmailMessage], None]]:
    """The server agrees to the recipient before anything is noted, so a server that is down loses no mail."""

    def expect(reply: tuple[int, bytes]) -> None:
        if reply[0] // 100 != 2:
            raise _NotTakenError(f"{reply[0]} {reply[1].decode(errors='replace')}")

    def hand_over(message: EmailMessage) -> None:
        try:
            expect(server.data(message.as_bytes(policy=message.policy.clone(linesep="\r\n"))))
        except smtplib.SMTPDataError as error:
            raise _NotTakenError(error) from None

    try:
        host, port = split_address(mail.smtp)
        with closing(smtplib.SMTP(host, port, timeout=_TIMEOUT_SECONDS)) as server:
            server.ehlo_or_helo_if_needed()
            expect(server.mail(mail.sender))
            expect(server.rcpt(address))
            yield hand_over
            with suppress(OSError):
                server.quit()
    except OSError as error:
        raise JobfitError(f"mail.smtp: the server at {mail.smtp} failed: {error}") from None


@contextmanager
def _by_sendmail(mail: MailSettings, address: str) -> Iterator[Callable[[EmailMessage], None]]:
    def hand_over(message: EmailMessage) -> None:
        argv = [mail.sendmail, "-i", "-f", mail.sender, "--", address]
        try:
            result = subprocess.run(argv, input=bytes(message), capture_output=True, timeout=_TIMEOUT_SECONDS)
        except OSError as error:
            raise _NotTakenError(f"cannot run {mail.sendmail} (mail.sendmail): {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise JobfitError(f"{mail.sendmail} hung, and the mail to {address} may be lost") from None
        if result.returncode < 0:
            raise JobfitError(f"{mail.sendmail} was killed, and the mail to {address} may be lost")
        if result.returncode:
            raise _NotTakenError(
                result.stderr.decode(errors="replace").strip() or f"status {result.returncode}"
            )

    yield hand_over


def _prune(store: Store, before_time: int, dry_run: bool) -> dict[str, int]:
    # The latest week's must stay, or its mails would go again.
    return {SENT.name: remove(store, SENT, SENT.c.time < min(before_time, time.time() - 14 * DAY), dry_run)}


def _erase(store: Store, user: str, dry_run: bool) -> dict[str, int]:
    return {SENT.name: remove(store, SENT, SENT.c.user == user, dry_run)}


UPKEEP = Upkeep(_prune, _erase)
