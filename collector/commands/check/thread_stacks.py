"""Says how much of a thread's stack counts as growth.

A stack is a large reservation, commonly 8 MiB, of which a thread uses a little. So a running
thread counts with what is resident, or one more worker would fail the check. A thread that has
ended and was never joined counts with its whole stack, which nothing can use again.
"""

from collector.model import Process

_THREAD_FUNCTION = "pthread_create"


def counted_bytes(process: Process) -> list[int]:
    """For each site its live bytes, or less if it has started threads. It needs no NumPy."""
    sites, counted = process.sites, {}
    if process.mapping_domain is None:
        return sites.values("live_bytes")
    for mapped in process.memory.mapped_sites if process.memory else ():
        if mapped.running_threads or mapped.unjoined_threads:
            running = mapped.resident_bytes - mapped.unjoined_resident_bytes
            counted[mapped.slot] = max(0, running) + mapped.unjoined_bytes
    # A thread that is newer than the latest reading has had no time to use its stack.
    is_of_threads = [name == _THREAD_FUNCTION for name in sites.functions]
    columns = map(sites.values, ("slot", "function", "live_bytes"))
    return [
        min(size, counted.get(slot, 0 if is_of_threads[function] else size))
        for slot, function, size in zip(*columns, strict=True)
    ]
