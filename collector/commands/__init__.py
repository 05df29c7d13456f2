"""The command line. Each command's module is imported only when it runs, to keep start-up short."""

import gc
import importlib
import os
import signal
import sys

from collector.base.errors import UserError, say
from collector.commands.flags import module_name, parse

_OBJECTS_PER_COLLECTION, _COLLECTIONS_PER_DEEPER_ONE = 10_000, 20


def _fill_closed_streams() -> None:
    """Or our own files would get their numbers. A command that we run still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR | os.O_CLOEXEC)) <= 2:
        pass
    os.close(descriptor)


def main() -> int:
    _fill_closed_streams()
    # A large report is millions of small tuples, and each full collection visits them all.
    gc.set_threshold(
        _OBJECTS_PER_COLLECTION, _COLLECTIONS_PER_DEEPER_ONE, _COLLECTIONS_PER_DEEPER_ONE
    )
    try:
        options = parse(sys.argv[1:])
        command = importlib.import_module(f"{__name__}.{module_name(options.command_name)}")
        status: int = command.main(options)
        if sys.stdout:
            sys.stdout.flush()
    except UserError as error:
        say(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # As under `| head`. Python would complain when it flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    finally:
        gc.freeze()  # the interpreter's last collections would take a fifth of a short run
    return status
