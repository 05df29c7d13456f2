"""Where `install-service` puts its files. Installed units name these paths, so they must stay."""

from pathlib import Path

# The package's copy of the repository's deploy/ folder.
SHIPPED = Path(__file__).absolute().parent.with_name("deploy")

SERVICE = "itt-collector.service"
UNITS = Path("/etc/systemd/system")
UNIT = UNITS / SERVICE
# What `systemctl enable` would make.
ENABLING_LINK = UNITS / "multi-user.target.wants" / SERVICE
DROP_IN_NAME = "itt-collector.conf"
AGENT = Path("/usr/local/lib/itt-collector/agent.so")
JIT_LIBRARY = AGENT.with_name("itt_jit_profiler.so")
EXAMPLES = Path("/usr/local/share/itt-collector")
STATE = Path("/var/lib/private/itt-collector")


def under(root: Path, path: Path) -> Path:
    """Where an absolute path lies when `root` stands for /, as with `install-service --root`."""
    return root / str(path).lstrip("/")


def drop_in(service: str) -> Path:
    """The file that adds our variables to another service."""
    return UNITS / f"{service}.d" / DROP_IN_NAME
