"""The `jobfit-agent` command."""


def main() -> None:
    raise SystemExit("jobfit-agent: not built yet")
