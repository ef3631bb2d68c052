"""Calling the daemon on this host, through its socket."""

from dataclasses import dataclass

from jobfit.options.common import ConfigOption, SocketOption
from jobfit.options.groups import OptionGroup
from jobfit.rpc.client import Client
from jobfit.settings import load_settings


@dataclass(frozen=True, kw_only=True)
class DaemonOptions(OptionGroup):
    config: ConfigOption = None
    socket: SocketOption = None

    def connect(self) -> Client:
        # With --socket the file is not read, so a fault in it cannot stand in the way of `pause`.
        return Client(self.socket or load_settings(self.config).daemon.socket)
