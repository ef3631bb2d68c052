import tempfile
from pathlib import Path

import grpc
import pytest

from jobfit.daemon.listener import new_server
from jobfit.errors import JobfitError
from jobfit.rpc.channels import socket_address, socket_channel


def test_a_socket_is_made_and_reached_under_its_very_name():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a b%41?#é.sock")
        server = new_server()
        server.add_insecure_port(socket_address(path))
        server.start()
        try:
            assert path.is_socket()
            with socket_channel(path) as channel:
                grpc.channel_ready_future(channel).result(timeout=60)
        finally:
            server.stop(grace=None).wait()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("/" + "é" * 54, "longer than a socket's 107 bytes"), ("/tmp/\udcff", "not plain UTF-8")],
    ids=["long", "not UTF-8"],
)
def test_a_name_that_no_socket_can_have_is_refused(name, cause):
    with pytest.raises(JobfitError, match=f"{cause}.*--socket"):
        socket_channel(Path(name))
