"""Independent pieces of work, done here one after another or on a Dask cluster, with the same results."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from jobfit.errors import JobfitError
from jobfit.extras import require

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1
_MIN_WIDTH = 4
# Results, and the pickles that carry them, depend on these.
_PACKAGES = ("jobfit", "numpy", "scipy", "lightgbm")


class Runner:
    """Does the work in this process."""

    @property
    def width(self) -> int:
        """Into how many pieces it pays to cut work."""
        return 1

    def map(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        """`function(shared, item)` for each item, in order. It must be pure, and have a module-level name."""
        return (function(shared, item) for item in items)


HERE = Runner()


class _Parcel:
    """Dask takes lists and dataclasses apart, item by item. It leaves this whole."""

    def __init__(self, content: Any) -> None:
        self.content = content


class _DaskRunner(Runner):
    def __init__(self, client: Any, name: str, wait_seconds: float) -> None:
        self._client = client
        self._name = name
        self._wait_seconds = wait_seconds

    @property
    def width(self) -> int:
        # Workers that still wait in the queue cannot be counted.
        return max(_MIN_WIDTH, sum(self._client.nthreads().values()))

    def map(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        # As the result of a task, unlike scattered data, it is sent again if its worker's job ends.
        sent = self._client.submit(_Parcel, _Parcel(shared), pure=False)
        futures = [
            self._client.submit(_work, _releases(), function, sent, _Parcel(item), pure=False)
            for item in items
        ]
        return map(self._result, futures)

    def _result(self, future: Any) -> Any:
        try:
            while True:
                with suppress(TimeoutError):
                    return future.result(_POLL_SECONDS).content
                self._wait_for_a_worker()
        except JobfitError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise JobfitError(
                f"the Dask cluster at {self._name} failed: {type(error).__name__}: {cause}"
            ) from None

    def _wait_for_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=self._wait_seconds)
        except TimeoutError:
            raise JobfitError(
                f"the Dask cluster at {self._name} has had no worker for {self._wait_seconds:g} s; "
                "start some, or raise dask.wait_seconds"
            ) from None


def _releases() -> dict[str, str]:
    return {name: metadata.version(name) for name in _PACKAGES}


def _work(releases: dict[str, str], function: Callable[..., Any], sent: _Parcel, item: _Parcel) -> _Parcel:
    for name, release in _releases().items():
        if release != releases[name]:
            raise JobfitError(
                f"a Dask worker has {name} {release}, and this machine {releases[name]}; they must match"
            )
    return _Parcel(function(sent.content.content, item.content))


@contextmanager
def open_runner(scheduler: str, wait_seconds: float) -> Iterator[Runner]:
    """`scheduler` is a Dask scheduler's address or its scheduler file. If it is empty, work is done here."""
    if not scheduler:
        yield HERE
        return
    is_file = ":" not in scheduler or Path(scheduler).exists()
    if is_file and not Path(scheduler).is_file():
        raise JobfitError(
            f"{scheduler} is neither a Dask scheduler's file nor an address such as tcp://HOST:8786"
        )
    distributed = require("distributed", "dask")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Its faults reach us as exceptions.
    with ExitStack() as stack:
        try:
            address = _address_in(Path(scheduler)) if is_file else scheduler
            # A client that fails to start must be closed too, or it holds up the exit for 20 s.
            client = distributed.Client.__new__(distributed.Client)
            stack.callback(client.close)
            client.__init__(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise JobfitError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
        yield _DaskRunner(client, scheduler, wait_seconds)


def _address_in(path: Path) -> str:
    """Dask itself would wait for ever for the file to become sound."""
    found = json.loads(path.read_bytes())
    if not isinstance(found, dict) or not isinstance(found.get("address"), str):
        raise ValueError("the file holds no address")
    return str(found["address"])
