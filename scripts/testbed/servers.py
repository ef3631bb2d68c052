"""What a private Slurm cluster and a private HTCondor pool have in common."""

import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from testbed.isolation import as_user, become, private_folder, wait_until

# A daemon is told to die with the thread that started it, so that thread must last as long as we do.
_LAUNCHER = ThreadPoolExecutor(max_workers=1)
_COMMAND_SECONDS = 180
_STOP_SECONDS = 60
_LOG_TAIL_CHARACTERS = 3000


class PrivateServers(ABC):
    """Daemons in a temporary folder. `with` starts them, and at the end stops them and removes the folder."""

    env: dict[str, str]
    quick_signal: signal.Signals  # Ends a daemon whose state is no longer wanted.

    def __init__(self, folder_prefix: str, daemons: Sequence[str]) -> None:
        private_folder()  # It refuses outside scripts/isolated.
        self.daemons = tuple(daemons)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        # Not under pytest's folder, which other users cannot enter and whose path is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix=folder_prefix, dir="/tmp"))
        self.folder.chmod(0o755)
        self.work = self.make_folder("work", 0o777)

    def __enter__(self) -> Self:
        try:
            for daemon in self.daemons:
                self.start(daemon)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for daemon in reversed(self.daemons):
            self.stop(daemon, self.quick_signal)
        shutil.rmtree(self.folder, ignore_errors=True)

    def make_folder(self, name: str, mode: int = 0o755) -> Path:
        path = self.folder / name
        path.mkdir()
        path.chmod(mode)
        return path

    def write(self, name: str, text: str, mode: int = 0o644) -> Path:
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return path

    @abstractmethod
    def start(self, daemon: str) -> None:
        """Start one of `daemons`, and wait until it answers."""

    @abstractmethod
    def log(self, daemon: str) -> str: ...

    def log_tail(self, daemon: str) -> str:
        return self.log(daemon)[-_LOG_TAIL_CHARACTERS:]

    def is_running(self, daemon: str) -> bool:
        return daemon in self.processes and self.processes[daemon].poll() is None

    def send(self, daemon: str, signal_number: int) -> None:
        self.processes[daemon].send_signal(signal_number)

    def stop(self, daemon: str, signal_number: int = signal.SIGTERM) -> None:
        if process := self.processes.pop(daemon, None):
            process.send_signal(signal_number)
            process.send_signal(signal.SIGCONT)  # A test may have frozen it.
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _launch(
        self, daemon: str, argv: Sequence[str], user: str | None, env: Mapping[str, str], output: Path
    ) -> None:
        with output.open("ab") as file:
            self.processes[daemon] = _LAUNCHER.submit(
                subprocess.Popen,
                ["setpriv", *become(user), f"--pdeathsig={self.quick_signal.name}", *argv],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self.folder,
                env=env,
                start_new_session=True,
            ).result()

    def _wait_for_start(self, daemon: str, answers: Callable[[], bool]) -> None:
        try:
            wait_until(lambda: not self.is_running(daemon) or answers(), f"{daemon} to start")
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log_tail(daemon)}") from None
        if not self.is_running(daemon):
            raise RuntimeError(f"{daemon} did not start:\n{self.log_tail(daemon)}")

    def run(
        self,
        *argv: str | Path,
        user: str | None = None,
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Run any command against these daemons, in `work`."""
        result = subprocess.run(
            [*as_user(user), *argv],
            input=stdin or "",
            capture_output=True,
            errors="surrogateescape",
            cwd=self.work,
            env=self.env | dict(env or {}),
            timeout=_COMMAND_SECONDS,
            check=False,
        )
        if check and result.returncode != 0:
            raise RuntimeError(f"{argv} exited {result.returncode}: {result.stderr}{result.stdout}")
        return result
