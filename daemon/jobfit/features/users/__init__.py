"""Users' commands on login nodes: answers about their own jobs."""

from typing import Any

from jobfit.registry import Capability, Process


def _has_own_port(settings: Any) -> bool:
    """Another feature that listens at the same address serves `user_methods` beside its own."""
    others = [getattr(table, "listen", "") for name, table in settings if name != "users"]
    return settings.users.listen not in ("", *others)


CAPABILITY = Capability(
    checks="checks:user_checks",
    setup_commands={"users": "setup:setup_users"},
    processes=(Process("users", "service:run", _has_own_port),),
    user_methods="service:user_methods",
)
