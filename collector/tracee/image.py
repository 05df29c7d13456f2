"""An image: a process's threads, mappings and memory, all as they were at one moment."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from collector.base.errors import reason
from collector.tracee import maps, status
from collector.tracee.errors import TraceError
from collector.tracee.forked_copy import ForkedCopy
from collector.tracee.kernel_words import KernelWords
from collector.tracee.maps import Mapping
from collector.tracee.memory import Memory, ProcessMemory
from collector.tracee.pagemap import written_pages
from collector.tracee.ranges import Words
from collector.tracee.registers import Thread
from collector.tracee.threads import StoppedProcess


class Image(NamedTuple):
    pid: int  # of a living thread, through which /proc shows the process
    threads: list[Thread]
    mappings: list[Mapping]  # with their details, in the order of their addresses
    memory: Memory
    kernel_words: Words  # what the process has left with the kernel, such as epoll's pointers
    copy: ForkedCopy | None = None  # the child from which the memory is read, if there is one


def worth_reading(mappings: list[Mapping]) -> list[Mapping]:
    return [mapping for mapping in mappings if mapping.written_bytes and mapping.may_hold_pointers]


@contextlib.contextmanager
def explaining_failures(pid: int) -> Iterator[None]:
    """Turns the errors of reading a process's files in /proc into a TraceError."""
    try:
        yield
    except PermissionError as error:
        raise TraceError(status.why_tracing_is_refused(pid)) from error
    except (FileNotFoundError, ProcessLookupError) as error:
        raise TraceError("it has ended") from error
    except OSError as error:
        raise TraceError(f"it cannot be read: {reason(error)}") from error


def image_of_waiting(
    threads: list[Thread], is_skipped: Callable[[Mapping], bool] = lambda _: False
) -> Image:
    """For a process that the caller keeps still, and whose every thread it describes.

    Nothing is copied, so the image is valid only for as long as the process stays still. The
    mappings for which `is_skipped` holds read as zeros.
    """
    pid = threads[0].id
    with explaining_failures(pid):
        mappings = maps.read_detailed_mappings(pid)
        pages = written_pages(pid, itertools.filterfalse(is_skipped, worth_reading(mappings)))
        memory = Memory(*ProcessMemory(pid).sources(pages, mappings))
        return Image(pid, threads, mappings, memory, KernelWords(pid).read())


def image_in_place(stopped: StoppedProcess) -> Image:
    """The image is valid only for as long as the process stays stopped."""
    return image_of_waiting(stopped.threads)
