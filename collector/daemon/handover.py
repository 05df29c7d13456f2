"""Carries the daemon's figures over a restart: saves them at a stop, restores them at a start."""

import time
from collections.abc import Iterator

from collector.daemon.saved_state import Blocks, Running, SavedState, StateFile
from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.metrics.programs import Programs
from collector.model import Process, without_certainty
from collector.reading.target import Target
from collector.symbols.client import Symbolizer


def save(state: StateFile, tracker: Tracker, programs: Programs, symbolizer: Symbolizer) -> None:
    """Call it after the pump has stopped, so that no event is read after its ledger is saved."""

    def blocks() -> Iterator[Blocks]:
        for target in tracker.targets:
            yield from (Blocks(target.id, *piece) for piece in target.segment.engine.saved_blocks())

    def as_saved(target: Target) -> Running:
        process = symbolizer.annotate(target.snapshot(SiteDetail.ALL))
        lost_sites = tuple(target.lost_sites) if target.scan else None
        return Running(process, target.segment.engine.saved_ledger(), lost_sites)

    running = tuple(map(as_saved, tracker.targets))
    ended = tuple(map(symbolizer.annotate, tracker.ended))
    state.save(SavedState(programs.saved(), dict(tracker.counts), ended, running), blocks())


def _as_vanished(process: Process) -> Process:
    """Ends a saved process whose segment was removed while no daemon ran.

    What it did after the save is unknown, so its blocks become unverified.
    """
    reasons = tuple(dict.fromkeys((*process.incomplete_reasons, "daemon_restarted")))
    return without_certainty(process)._replace(
        ended_at=time.time(),
        last_seen_at=process.started_at + process.seconds,
        resident_bytes=None,
        last_resident_bytes=process.resident_bytes,
        incomplete_reasons=reasons,
    )


def resume(state: StateFile, tracker: Tracker, programs: Programs, symbolizer: Symbolizer) -> None:
    """Restores what the previous daemon saved. Call it before the pump starts."""
    saved = state.load()
    if saved is None:
        return
    # If there is no room for every process, those that the previous daemon followed come first.
    tracker.open_new(
        first={*saved.programs.names_by_process, *(r.process.id for r in saved.running)}
    )
    programs.restore(saved.programs)
    tracker.counts.update(saved.counts)
    for process in saved.ended:
        symbolizer.learn(process)
        tracker.end_order.continue_after(process.end_order)
        tracker.remember(process)
    targets = {target.id: target for target in tracker.targets}
    engines = {target.id: target.segment.engine for target in tracker.targets}
    restored = set()
    for process, ledger, lost_sites in saved.running:
        symbolizer.learn(process)
        if process.id in engines:
            targets[process.id].history.points = list(process.history)
            targets[process.id].generated.learn(process)
            targets[process.id].meter.resume_from(process.memory)
            targets[process.id].seen_at_age = process.seconds
            targets[process.id].suspicion.findings = process.findings or ()
            if lost_sites is not None:
                targets[process.id].scan, targets[process.id].lost_sites = process.scan, lost_sites
            if engines[process.id].restore(ledger):
                restored.add(process.id)
        elif not tracker.is_waiting(process.id):
            vanished = _as_vanished(process)._replace(end_order=tracker.end_order.earliest())
            tracker.account_for(vanished)
    for process_id, blocks, accesses in state.blocks() if restored else ():
        if process_id in restored:
            engines[process_id].reader.restore_blocks(blocks, accesses)
    programs.keep_from_falling(tracker.running(SiteDetail.NONE), tracker.is_waiting)
    # Overwrite the file with the totals alone. Its ledgers are out of date from the first event on,
    # and if we were killed, the next daemon would restore processes that have ended meanwhile.
    state.save_totals(programs.saved())
