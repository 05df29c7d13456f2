"""The service's sandbox lets it fetch and keep debug files."""

import json
import shutil
import sys

from support.debug_files import RIGHT_FRAMES, build_id_of, build_orders, order_frames, split_debug
from support.machine import booted
from support.outside import eventually, require
from support.product import COMMAND

SERVER = "[Service]\nExecStart={} -m http.server --bind 127.0.0.1 --directory /opt/served 8002\n"
DROP_IN = "[Service]\nEnvironment=DEBUGINFOD_URLS=http://localhost:8002\n"


def test_the_service_fetches_debug_files(tmp_path):
    stripped, debug = split_debug(build_orders(tmp_path / "build", "g++"), tmp_path)
    build_id = build_id_of(stripped)
    (work := tmp_path / "machine").mkdir()

    def frames():
        report = json.loads(machine(COMMAND, "report", "--format=json"))
        return [order_frames(process) for process in report["processes"]]

    with booted(work, {sys.prefix, sys.base_prefix}) as machine:
        (served := machine.root / "opt/served/buildid" / build_id).mkdir(parents=True)
        shutil.copy(debug, served / "debuginfo")
        shutil.copy(stripped, machine.root / "opt/orders")
        machine.write("/etc/systemd/system/served.service", SERVER.format(sys.executable))
        machine.write("/etc/systemd/system/itt-collector.service.d/debuginfod.conf", DROP_IN)
        machine("systemctl", "start", "served")
        machine(COMMAND, "install-service")
        eventually(lambda: ":8002" in machine(require("ss"), "--listening", "--tcp", "--numeric"))
        variables = machine(COMMAND, "env", "--malloc", "--sample-bytes=0").split()
        machine("env", *variables, "/opt/orders")
        eventually(lambda: frames() == [RIGHT_FRAMES])
        machine("test", "-s", f"/var/cache/itt-collector/debuginfod/{build_id}/debuginfo")
