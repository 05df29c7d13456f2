"""Where the service's files go. Units name these paths, so they never change."""

from pathlib import Path

SHIPPED = Path(__file__).absolute().parent.with_name("deploy")

SERVICE = "itt-collector.service"
UNITS = Path("/etc/systemd/system")
UNIT = UNITS / SERVICE
# What `systemctl enable` would make.
ENABLING_LINK = UNITS / "multi-user.target.wants" / SERVICE
DROP_IN_NAME = "itt-collector.conf"
AGENT = Path("/usr/local/lib/itt-collector/agent.so")
EXAMPLES = Path("/usr/local/share/itt-collector")
STATE = Path("/var/lib/private/itt-collector")


def under(root: Path, path: Path) -> Path:
    return root / str(path).lstrip("/")


def drop_in(service: str) -> Path:
    return UNITS / f"{service}.d" / DROP_IN_NAME
