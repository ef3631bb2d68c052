"""Calls one schedd through the bindings: a line of JSON in, a line of JSON out.

It is a process of its own because the bindings hold the interpreter's lock while they wait, and cannot be
interrupted. It is run by its path, and imports nothing of jobfit's, to stay small.
"""

import json
import math
import os
import signal
import sys
from typing import Any


class _Calls:
    def __init__(self, name: str, collector: str) -> None:
        import htcondor2

        self._htcondor = htcondor2
        self._pool = htcondor2.Collector(collector) if collector else htcondor2.Collector()
        self._location = self._pool.locate(htcondor2.DaemonType.Schedd, *([name] if name else []))
        if self._location is None:
            raise LookupError("the collector does not know it" if name else "none runs on this host")
        self._schedd = htcondor2.Schedd(self._location)

    def describe(self) -> dict[str, str]:
        return {"name": self._location["Name"], "version": self._location["CondorVersion"].split()[1]}

    def parameters(self, names: list[str]) -> dict[str, str]:
        remote = self._htcondor.RemoteParam(self._location)
        return {name: str(remote.get(name) or "") for name in names}

    def users(self) -> list[str]:
        return [ad["User"] for ad in self._schedd.queryUserAds(projection=["User"])]

    def query(self, constraint: str, projection: list[str], limit: int) -> list[Any]:
        return [_plain(ad) for ad in self._schedd.query(constraint, projection, limit=limit)]

    def slots(self, constraint: str, projection: list[str]) -> list[Any]:
        return [_plain(ad) for ad in self._pool.query(self._htcondor.AdType.Startd, constraint, projection)]

    def history(self, constraint: str, projection: list[str], limit: int, since: str) -> list[Any]:
        import classad2

        ads = self._schedd.history(constraint, projection, limit, classad2.ExprTree(since))
        return [_plain(ad) for ad in ads]

    def edit(self, jobs: Any, attribute: str, expression: str) -> Any:
        return self._schedd.edit(jobs, attribute, expression)

    def act(self, action: str, jobs: Any, reason: str) -> Any:
        # The bindings drop a reason that comes with no subcode.
        result = self._schedd.act(self._htcondor.JobAction[action], jobs, (reason, 0))
        if result["TotalPermissionDenied"]:
            raise PermissionError("permission denied")
        return result["TotalSuccess"]

    def reschedule(self) -> None:
        self._schedd.reschedule()

    def submit(self, description: str) -> Any:
        return self._schedd.submit(self._htcondor.Submit(description)).cluster()


def _plain(ad: Any) -> Any:
    """One job's bytes that are not UTF-8 must not hide the others."""
    try:
        return json.loads(ad.printJson(), strict=False)
    except ValueError:
        return {name: _readable(ad, name) for name in ad}


def _readable(ad: Any, name: str) -> Any:
    part = type(ad)()
    try:
        part[name] = ad.lookup(name)
        return json.loads(part.printJson(), strict=False)[name]
    except (ValueError, SystemError):
        return "\ufffd"


def main(name: str, collector: str) -> None:
    # A terminal or systemd signals the whole group, and an edit must not be left half made.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The library prints, too.
    calls = None
    for line in sys.stdin:
        method, arguments, timeout_seconds = json.loads(line)
        signal.alarm(math.ceil(timeout_seconds) + 1)  # In case nobody is left to end it.
        try:
            calls = calls or _Calls(name, collector)
            answer = {"result": getattr(calls, method)(*arguments)}
        except Exception as error:
            calls = None  # A schedd that was restarted may have another address.
            answer = {"error": str(error) or type(error).__name__}
        signal.alarm(0)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
