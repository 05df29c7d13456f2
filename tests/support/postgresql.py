"""Runs a real PostgreSQL server, with pgbench as its load."""

import contextlib
import glob
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.outside import eventually, missing, output_of, require
from support.product import children
from support.users import FIRST, as_user


class Server(NamedTuple):
    pid: int

    def backend(self):
        """The PID of the process that serves pgbench."""

        def is_in_a_transaction(child):
            with contextlib.suppress(OSError):
                title = Path(f"/proc/{child}/cmdline").read_text()
                return "UPDATE" in title or "END" in title
            return False

        return eventually(lambda: next(filter(is_in_a_transaction, children(self.pid)), None))


@contextlib.contextmanager
def under_load(spawn, variables=None):
    """Fails if the load has ended by the end of the block, as it does at any failed transaction."""
    tools = Path(max(glob.glob("/usr/lib/postgresql/*/bin"), default="") or missing("PostgreSQL"))
    user = () if os.geteuid() else (require("setpriv"), "--reuid=nobody", *as_user(FIRST)[2:])
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        output_of(*user, tools / "initdb", "--no-sync", "-U", "test", "data", cwd=folder)
        settings = ("-k", folder, "-c", "listen_addresses=", "-c", "autovacuum=off")
        command = (*user, tools / "postgres", "-D", "data", "-F", *settings)
        process = spawn(*command, cwd=folder, variables=variables)
        try:
            client = (tools / "pgbench", "-h", folder, "-U", "test", "postgres")
            eventually(lambda: not subprocess.run([*client, "-i"], capture_output=True).returncode)
            load = spawn(*client, "--time=3600", "--rate=200", stdout=subprocess.DEVNULL)
            server = Server(process.pid)
            server.backend()
            yield server
            assert load.poll() is None
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()
