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
    """Opens /dev/null in place of a closed stdin, stdout or stderr.

    Otherwise one of our files would get that descriptor, and messages would be written into it.
    The replacements close on exec, so a command that we run still finds them closed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR | os.O_CLOEXEC)) <= 2:
        pass
    os.close(descriptor)


def main() -> int:
    _fill_closed_streams()
    # Collect garbage less often: a full collection visits every object of a large report.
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
        # The reader has gone, as with `| head`. Without this, Python would complain at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    finally:
        gc.freeze()  # skips the collections at exit, which would take a fifth of a short run
    return status
