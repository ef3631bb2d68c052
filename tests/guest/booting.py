"""Runs a file of `inside` in a guest, and tells how each of its tests went."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from testbed import guest

_INSIDE = Path(__file__).with_name("inside")
_BOOT_SECONDS = 3000

MARKS = [pytest.mark.guest, pytest.mark.timeout(_BOOT_SECONDS + 60)]


def tests_in(name, slow=()):
    """Those with a word of `slow` take minutes under emulation, and run only with `-m guest`."""
    tests = re.findall(r"^def test_(\w+)", (_INSIDE / name).read_text(), re.MULTILINE)
    return [
        pytest.param(test, marks=[pytest.mark.slow] if any(word in test for word in slow) else [])
        for test in tests
    ]


def boot(name, memory_mib, request, folder):
    """Gives the complaint of each selected test, which is empty if it passed."""
    if missing := guest.missing():
        pytest.skip(f"the guest needs {', '.join(missing)}, which scripts/test installs on x86-64")
    chosen = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    options = ("-v", "--noconftest", "-pno:cacheprovider", "-ppytest_timeout", "--timeout=1200", "--tb=short")
    argv = [
        "env",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
        sys.executable,
        "-m",
        "pytest",
        *options,
        "--durations=0",
    ]
    argv += [f"--junitxml={guest.SHARED}/report.xml", "-ojunit_logging=all"]
    argv += [f"{_INSIDE / name}::test_{test}" for test in chosen]
    printed = guest.run_in_guest(argv, folder, _BOOT_SECONDS, memory_mib)
    complaints = dict.fromkeys(chosen, f"it did not run:\n{printed[-6000:]}")
    for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
        has_passed = not any(child.tag in ("failure", "error", "skipped") for child in case)
        text = "" if has_passed else "\n".join(child.text or child.tag for child in case)
        complaints[case.get("name").removeprefix("test_")] = text
    return complaints
