"""Borrows one thread of a process for a moment, to run a request in it. The others keep running."""

import contextlib
import ctypes
import functools
import mmap
import os
import random
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

from collector.commands.attach import confinement, protocol
from collector.commands.attach.runtime import Runtime, living_thread
from collector.commands.attach.safe_places import SENDING_CALLS, Places, Safety
from collector.environment import packaged_agent
from collector.tracee import maps, registers, status, system_calls, threads
from collector.tracee.call_stacks import TablesNeeded
from collector.tracee.errors import TraceError
from collector.tracee.function_calls import FunctionCaller
from collector.tracee.memory import ProcessMemory
from collector.tracee.registers import Thread

PATIENCE_SECONDS = 5
# For this long, only the best kind of thread is taken.
_CHOOSY_SECONDS = 0.5
_STOP_SECONDS, _PAUSE_SECONDS = 2, 0.001
_MMAP, _MUNMAP, _MAP_FIXED = 9, 11, 0x10
_STACK_BYTES = 256 << 10
_CONTROL_BLOCK_BYTES = 1024
_HURRIED_NICENESS = -15
# For recvfrom and recvmsg, which argument has the flags.
_FLAGS_OF_RECEIVING_CALLS = {45: 3, 47: 2}


def _whole_pages(size: int) -> int:
    return size + -size % maps.PAGE_BYTES


@functools.cache
def _bootstrap() -> tuple[bytes, int]:
    """The code and constants of agent/attach/bootstrap.c, and where in them to start."""
    with packaged_agent().with_name("attach_bootstrap.so").open("rb") as file:
        library, image = ELFFile(file), b""
        for segment in library.iter_segments("PT_LOAD"):
            if not segment["p_flags"] & mmap.PROT_WRITE:
                image = image.ljust(segment["p_vaddr"], b"\0") + segment.data()
        return image, library["e_entry"]


def _map(caller: FunctionCaller, address: int, size: int, protection: int) -> int:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (_MAP_FIXED if address else 0)
    result = caller.call(_MMAP, address, size, mmap.PROT_READ | protection, flags, -1, 0).result
    if result < 0:
        raise TraceError(f"it cannot map memory for our code: {os.strerror(-result)}")
    return result


def _run(caller: FunctionCaller, request: protocol.Request, image: bytes) -> protocol.Request:
    """Maps a region with the code, a stack, the request and the image, and removes it again."""
    memory, (code, entry) = ProcessMemory(caller.thread_id), _bootstrap()
    code_bytes, request_bytes = _whole_pages(len(code)), ctypes.sizeof(request)
    size = code_bytes + _STACK_BYTES + _whole_pages(request_bytes + len(image))
    start = _map(caller, 0, size, mmap.PROT_WRITE)
    stack = range(start + code_bytes, start + code_bytes + _STACK_BYTES)
    request.image, request.image_bytes = stack.stop + request_bytes if image else 0, len(image)
    try:
        # A tracer may write to code, so no page is ever both writable and executable.
        _map(caller, start, code_bytes, mmap.PROT_EXEC)
        memory.write(start, code)
        memory.write(stack.stop, bytes(request) + image)
    except (TraceError, OSError):
        caller.call(_MUNMAP, start, size)
        raise
    is_still_ours = caller.call_function(
        start + entry, stack.stop, stack, lambda: any(memory.read(stack.stop, 8))
    )
    answer = memory.read(stack.stop, request_bytes)
    if is_still_ours:
        caller.call(_MUNMAP, start, size)
    if len(answer) < request_bytes:
        raise ProcessLookupError
    return protocol.Request.from_buffer_copy(answer)


@contextlib.contextmanager
def _hurried() -> Iterator[None]:
    """On a busy machine, a stopped thread would also wait for our turns on the processor."""
    usual = os.getpriority(os.PRIO_PROCESS, 0)
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(usual, _HURRIED_NICENESS))
    try:
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, usual)


def _may_return_short(thread_id: int) -> bool:
    """Whether a stop could end the thread's call with only a part of its data transferred."""
    with contextlib.suppress(OSError, ValueError):
        words = Path(f"/proc/{thread_id}/syscall").read_text().split()
        number, *arguments = (int(word, 0) for word in words)
        if number in _FLAGS_OF_RECEIVING_CALLS:
            return bool(arguments[_FLAGS_OF_RECEIVING_CALLS[number]] & socket.MSG_WAITALL)
        return number in SENDING_CALLS
    return False


def _state(thread_id: int) -> str:
    return status.read_status(thread_id).get("State", "X")[0]


class Borrower:
    def __init__(self, runtime: Runtime) -> None:
        self._pid, self._routines = runtime.pid, runtime.routines()
        self._locks = runtime.loader_locks()
        self._places = Places(runtime, self._routines)
        self._mappings = runtime.mappings
        # How long a thread has been kept from its own work, at most.
        self.longest_hold = 0.0

    def check_confinement(self, *, is_trusted: bool) -> None:
        """Any thread may come to run the agent, so each one's filters count."""
        checked = set()
        filtered = filter(confinement.is_filtered, status.thread_ids(self._pid))
        for thread_id in sorted(filtered, key=_may_return_short):
            fields = status.read_status(thread_id)
            # Threads of one name with as many filters have installed the same ones.
            if (kind := (fields.get("Name"), fields.get("Seccomp_filters"))) not in checked:
                try:
                    with threads.stop(self._pid, _STOP_SECONDS, thread_id):
                        filters = confinement.read_filters(thread_id)
                except TraceError:
                    if status.has_ended(thread_id):
                        continue
                    raise
                confinement.check_filters(filters, is_trusted=is_trusted)
                checked.add(kind)

    def _is_ordinary(self, thread: Thread, memory: ProcessMemory) -> bool:
        """Whether the C library knows the thread, which a child of vfork or raw clone is not."""
        block = memory.read(thread.thread_pointer % 2**64, _CONTROL_BLOCK_BYTES)
        own_id = status.read_status(thread.id).get("NSpid", str(thread.id)).split()[-1]
        is_control_block = block.startswith(struct.pack("<q", thread.thread_pointer))
        return is_control_block and struct.pack("<i", int(own_id)) in block

    def _spare_stack(self, thread: Thread, memory: ProcessMemory) -> int | None:
        """Room for the signal frame of a system call, at the far end of the thread's stack."""
        unwinder = self._places.unwinder
        stack = unwinder.mapping_at(thread.stack_pointer)
        if thread.id == self._pid and (not stack or stack.path != "[stack]"):
            # In a child that a thread has forked, the main thread is not on the initial stack.
            return system_calls.borrowable_stack(self._pid, [thread], self._mappings, memory)
        if not stack or thread.stack_pointer - stack.start < system_calls.CLEARANCE_BYTES:
            return None
        if stack.path == "[stack]":
            return stack.start if thread.id == self._pid else None
        guard = unwinder.mapping_at(stack.start - 1)
        is_own_stack = guard and guard.permissions == "---p" and thread.thread_pointer < stack.end
        is_unused = not any(memory.read(stack.start, system_calls.BORROWED_BYTES))
        return stack.start if is_own_stack and is_unused else None

    def _caller(self, thread: Thread, least: Safety) -> FunctionCaller | None:
        memory = ProcessMemory(thread.id)
        if (
            not self._routines.are_in(memory)  # it may have called exec
            or any(any(memory.read(lock, 4)) for lock in self._locks)
            or self._places.judge(registers.read_x86(thread.id), memory) < least
            or not self._is_ordinary(thread, memory)
            or system_calls.is_in_restartable_sequence(thread, memory)
        ):
            return None
        stack, area = self._spare_stack(thread, memory), system_calls.xsave_area(thread.id)
        return FunctionCaller(thread.id, self._routines, stack, area) if stack and area else None

    def _others_can_wait(self, stopped: threads.StoppedProcess, least: Safety) -> bool:
        """In a process that job control has stopped, no thread would let go of a lock."""
        stopped.stop_threads(
            lambda: list(set(status.thread_ids(self._pid)) - {each.id for each in stopped.threads})
        )
        return all(
            self._places.judge(registers.read_x86(each.id), ProcessMemory(each.id)) >= least
            for each in stopped.threads
        )

    def _try_thread(
        self, thread_id: int, least: Safety, request: protocol.Request, image: bytes
    ) -> protocol.Request | None:
        began = time.monotonic()
        try:
            with _hurried(), threads.stop(self._pid, _STOP_SECONDS, thread_id) as stopped:
                caller = self._caller(stopped.threads[0], least)
                if caller and (not stopped.suspended or self._others_can_wait(stopped, least)):
                    return _run(caller, request, image)
                return None
        except (TraceError, ProcessLookupError, FileNotFoundError):
            if not status.has_ended(thread_id):
                raise
            return None
        finally:
            self.longest_hold = max(self.longest_hold, time.monotonic() - began)

    def _candidates(self, *, is_choosy: bool) -> list[int]:
        """Sleeping threads first, since their work is not held up. One in state D cannot stop.

        The main thread is last. While that is traced, a signal that the process ignores is queued
        all the same, and interrupts another thread's call.
        """
        states = {thread_id: _state(thread_id) for thread_id in status.thread_ids(self._pid)}
        usable = [each for each, state in states.items() if state in "SRTt"]
        random.shuffle(usable)
        usable.sort(key=lambda each: (each == self._pid, states[each] == "R"))
        return [each for each in usable if not (is_choosy and _may_return_short(each))]

    def run(self, request: protocol.Request, image: bytes = b"") -> protocol.Request:
        """Returns the request with its result filled in."""
        _bootstrap()
        began = time.monotonic()
        while (waited := time.monotonic() - began) < PATIENCE_SECONDS:
            self._mappings = maps.read_mappings(living_thread(self._pid))
            self._places.unwinder.update(self._mappings)
            is_choosy = waited < _CHOOSY_SECONDS
            least = Safety.SAFE if is_choosy else Safety.NOTHING_AGAINST
            for thread_id in self._candidates(is_choosy=is_choosy):
                try:
                    answer = self._try_thread(thread_id, least, request, image)
                except TablesNeeded as needed:
                    self._places.unwinder.load(needed.code, ProcessMemory(thread_id))
                    continue
                if answer and answer.result != protocol.Result.LOADER_BUSY:
                    return answer
                if time.monotonic() - began > PATIENCE_SECONDS:
                    break
            time.sleep(_PAUSE_SECONDS)
        is_suspended = _state(living_thread(self._pid)) == "T"
        raise TraceError(
            f"no thread came to a safe place within {PATIENCE_SECONDS} s (outside the allocator, "
            "the loader and signal handlers); "
            + ("it is stopped, so let it continue first" if is_suspended else "try again later")
        )
