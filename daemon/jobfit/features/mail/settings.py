"""The [mail] table."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from jobfit.section import AddressOrEmpty, Section

LOCAL_PART = r"[A-Za-z0-9_][A-Za-z0-9_+-]*(?:\.[A-Za-z0-9_+-]+)*"
DOMAIN = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"


class MailSettings(Section):
    """The weekly mail about waste. `jobfit mail` shows what it would say."""

    enabled: bool = False
    """The daemon sends each week's mails on the Monday after it."""
    sender: str = Field(default="", pattern=rf"^({LOCAL_PART}@{DOMAIN})?$")
    """The address that mails come from, and that replies go to."""
    domain: str = Field(default="", pattern=rf"^({DOMAIN})?$")
    """A user's address is USER@DOMAIN. If it is empty, the mail server is given the bare name."""
    admins: tuple[Annotated[str, Field(pattern=rf"^{LOCAL_PART}(@{DOMAIN})?$")], ...] = ()
    """Users or addresses that get the cluster's mail."""
    smtp: AddressOrEmpty = "localhost:25"
    """HOST:PORT of a mail server that takes mail with no password. Empty uses the program below."""
    sendmail: str = "/usr/sbin/sendmail"
    """Postfix's and Exim's need NoNewPrivileges=no in the daemon's unit."""
    least_core_hours: float = Field(default=200, ge=0)
    """A user is mailed if three changes would have saved this much in the week, and a coordinator if the
    account wasted as much. 4 GiB count as one core, and a GPU as 16."""
    templates: str = ""
    """A folder whose user.txt, account.txt or cluster.txt replace jobfit's: see `jobfit mail --templates`."""

    @model_validator(mode="after")
    def _has_a_sender(self) -> Self:
        if self.enabled and not self.sender:
            raise ValueError("set sender too, such as hpc@example.org")
        return self
