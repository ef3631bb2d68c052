import tempfile
from pathlib import Path

import pytest

from tests.plugins.fitter import Fitter
from tests.plugins.lua_process import LUAS, Lua, need_luaposix


@pytest.fixture
def folder():
    """Short enough to hold a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)


@pytest.fixture(params=LUAS)
def lua(request):
    """A Lua that can open sockets."""
    need_luaposix(request.param)
    with Lua(request.param) as process:
        yield process


@pytest.fixture(scope="module", params=LUAS)
def any_lua(request):
    with Lua(request.param) as process:
        yield process


@pytest.fixture
def fitter(folder):
    with Fitter(folder / "fit.sock") as server:
        yield server


@pytest.fixture
def hook(lua, folder, fitter):
    return lua.install(folder, fitter.socket)
