import os
import signal

import pytest

from jobfit.daemon.children import run_in_child


def test_a_child_that_dies_says_how():
    with pytest.raises(ChildProcessError, match="the process for raise_signal died: Killed"):
        run_in_child(0, signal.raise_signal, signal.SIGKILL)
    with pytest.raises(ChildProcessError, match="died: exit code 3"):
        run_in_child(0, os._exit, 3)
