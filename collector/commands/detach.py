"""`detach PID`: undoes `attach`."""

import argparse

from collector.commands.attach import in_worker


def main(options: argparse.Namespace) -> int:
    def detach() -> int:
        from collector.commands.attach import lasting  # NumPy, which only the worker needs

        return lasting.detach(options)

    return in_worker(detach)
