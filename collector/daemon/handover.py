"""A restart: what a stopping daemon leaves in its saved state, and how the next takes it up."""

import time
from collections.abc import Iterator

from collector.daemon.saved_state import Blocks, Running, SavedState, StateFile
from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.metrics.programs import Programs
from collector.model import Process, without_certainty
from collector.symbols.client import Symbolizer


def save(state: StateFile, tracker: Tracker, programs: Programs, symbolizer: Symbolizer) -> None:
    """The pump has stopped, so each snapshot's pass over the lanes is the last."""

    def blocks() -> Iterator[Blocks]:
        for target in tracker.targets:
            yield from (Blocks(target.id, *piece) for piece in target.segment.engine.saved_blocks())

    running = tuple(
        Running(symbolizer.annotate(t.snapshot(SiteDetail.ALL)), t.segment.engine.saved_ledger())
        for t in tracker.targets
    )
    ended = tuple(map(symbolizer.annotate, tracker.ended))
    state.save(SavedState(programs.saved(), dict(tracker.counts), ended, running), blocks())


def _as_vanished(process: Process) -> Process:
    """Its segment was removed between two daemons, so what it did since is unknown."""
    reasons = tuple(dict.fromkeys((*process.incomplete_reasons, "daemon_restarted")))
    return without_certainty(process)._replace(
        ended_at=time.time(), resident_bytes=None, incomplete_reasons=reasons
    )


def resume(state: StateFile, tracker: Tracker, programs: Programs, symbolizer: Symbolizer) -> None:
    """Before the pump starts."""
    saved = state.load()
    if saved is None:
        return
    # If there is no room for all, those that the last daemon had must not be the ones to wait.
    tracker.open_new(
        first={*saved.programs.names_by_process, *(r.process.id for r in saved.running)}
    )
    programs.restore(saved.programs)
    tracker.counts.update(saved.counts)
    for process in saved.ended:
        symbolizer.learn(process)
        tracker.remember(process)
    targets = {target.id: target for target in tracker.targets}
    engines = {target.id: target.segment.engine for target in tracker.targets}
    restored = set()
    for process, ledger in saved.running:
        symbolizer.learn(process)
        if process.id in engines:
            targets[process.id].history.points = list(process.history)
            if engines[process.id].restore(ledger):
                restored.add(process.id)
        elif not tracker.is_waiting(process.id):
            tracker.account_for(_as_vanished(process))
    for process_id, blocks, accesses in state.blocks() if restored else ():
        if process_id in restored:
            engines[process_id].reader.restore_blocks(blocks, accesses)
    programs.keep_from_falling(tracker.running(SiteDetail.NONE), tracker.is_waiting)
    # The ledgers go stale with the first event, and an ended process must not come back to life.
    state.save_totals(programs.saved())
