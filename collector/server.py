"""The daemon: it reads every segment of a namespace, and answers questions about the processes.

Its work is split among threads so that a target never waits for anything slow:

    pump thread      drains (reads the events of) every segment, in C and without the GIL
    event loop       finds new segments and answers HTTP; it does nothing slow
    snapshot thread  takes snapshots, and retires the processes that have ended
    symbols thread   waits for the symbol worker, a separate process
"""

import asyncio
import contextlib
import resource
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from collector.daemon import control, handover, scans
from collector.daemon.budget import Budget
from collector.daemon.health import Health
from collector.daemon.naming import Naming
from collector.daemon.program_names import ProgramNames
from collector.daemon.saved_state import StateFile
from collector.daemon.switching import entitled_target, switch
from collector.daemon.tracker import Tracker
from collector.engine import Pump, SiteDetail, set_allowance
from collector.metrics.programs import Programs
from collector.metrics.series import Series
from collector.model import Process, Report
from collector.namespace import SHM_FOLDER, Namespace
from collector.reading.history import outline
from collector.reading.rounds import judge_those_due, read_parts_of_newcomers, survey_all
from collector.reading.target import Target
from collector.reading.watch import renames_into
from collector.sites import Sites
from collector.storage import capture
from collector.storage.exits import last_exit_among
from collector.storage.post_mortems import ExitArchive, last_exit_in
from collector.symbols.client import Symbolizer

Result = TypeVar("Result")

# How many events the pump reads from one segment before it goes on to the next.
_EVENTS_PER_TURN = 16_384
# With nothing to read, the pump sleeps, for longer each time.
_SHORTEST_NAP_NS, _LONGEST_NAP_NS = 200_000, 10_000_000
# The shortest time between two listings of /dev/shm.
_DISCOVERY_SECONDS = 0.02
# Each round retires ended processes and looks up new symbols. Rounds are further apart while no
# process starts. At the slower pace also come resident memory, histories and old captures.
_ROUND_SECONDS, _QUIET_ROUND_SECONDS = 0.25, 1.0
_SCRAPE_SYMBOL_WAIT_SECONDS = 1.0
# A scrape spends about this long on leak suspects. The processes that do not fit keep their earlier
# ones, and are judged in the next survey, which may spend longer.
_SCRAPE_JUDGING_SECONDS, _SURVEY_JUDGING_SECONDS = 0.025, 0.5
_GIL_TURN_SECONDS = 0.001
# A thread that makes no progress for this long fails /healthz and systemd's watchdog. The pump
# never waits for anything, while one snapshot of a huge process can take many seconds.
_PUMP_STALL_SECONDS, _SNAPSHOT_STALL_SECONDS = 5, 60


class Daemon:
    def __init__(
        self,
        namespace: Namespace,
        budget: Budget,
        debug_folders: list[str],
        exits: ExitArchive | None = None,
        names: ProgramNames | None = None,
    ) -> None:
        """Without `exits` nothing is kept on disk. With it, the saved state goes in its folder."""
        set_allowance(budget.block_bytes, budget.site_bytes)
        self._pump = Pump(_EVENTS_PER_TURN, _SHORTEST_NAP_NS, _LONGEST_NAP_NS)
        self._pump_thread = threading.Thread(target=self._pump.run, name="pump")
        self._tracker = Tracker(namespace, self._pump, budget, self._on_ended, names)
        if exits:
            self._tracker.end_order.continue_after(exits.latest_end_order())
        self._programs = Programs()
        self._exits = exits
        self.expects_scrapes = False
        self._are_suspects_wanted = False  # since the last survey
        self._has_news = asyncio.Event()
        self.budget = budget
        names = self._tracker.names
        self._state = StateFile(exits.state_folder, namespace.name, names) if exits else None
        self._snapshot_thread = ThreadPoolExecutor(1, "snapshots")
        self.symbolizer = Symbolizer(debug_folders)
        self.naming = Naming(self.symbolizer, exits, budget.retention.processes)
        self._health = Health(namespace, self._tracker, budget, exits)

    def _on_ended(self, process: Process) -> None:
        """Writes the capture at once, without waiting for symbols, in case the daemon is killed."""
        named = self.naming.of_ended(process, may_wait=not self._tracker.is_closing)
        self._programs.retire(named)
        if self._exits:
            self._exits.add(named)
        self.naming.finish_later(named)

    async def _on_snapshot_thread(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._snapshot_thread.submit(work))

    async def _when_up_to_date(self, work: Callable[[], Result]) -> Result:
        """Runs `work` once every process that has started or ended by now is accounted for."""

        def retire_then_work() -> Result:
            self._tracker.retire_ended()
            return work()

        self._tracker.open_new()
        return await self._on_snapshot_thread(retire_then_work)

    async def _keep_discovering(self) -> None:
        """Opens new segments as they appear, since a target waits only briefly for that."""
        with renames_into(SHM_FOLDER) as renamed:
            while True:
                self._tracker.open_new()
                await asyncio.sleep(_DISCOVERY_SECONDS)
                if renamed:
                    await renamed.wait()
                    renamed.clear()
                    self._has_news.set()

    def _save_totals(self) -> None:
        if self._state and self._programs.has_unsaved_totals:
            self._state.save_totals(self._programs.saved())

    def _survey(self) -> None:
        self._save_totals()
        targets = self._tracker.targets
        survey_all(targets, self.budget.history_bytes)
        for target in targets if self.expects_scrapes else ():
            self.naming.prepare_for_scrape(target)
        are_all_wanted, self._are_suspects_wanted = self._are_suspects_wanted, False
        wanted = (target for target in targets if target.needs_judging() or are_all_wanted)
        judge_those_due(wanted, _SURVEY_JUDGING_SECONDS)
        self._health.watch_shm()
        if self.expects_scrapes:  # `run` and `check` say this at their end instead
            self._health.log_unobserved()
        if self._exits:
            self._exits.expire()

    async def _keep_tracking(self) -> None:
        """Runs the rounds. Symbols are looked up while a process runs: its files may be replaced
        later, and a report at its end then has little left to wait for."""
        lookup: asyncio.Future[None] | None = None
        surveyed_at = 0.0
        while True:
            self._has_news.clear()
            if lookup and lookup.done():
                lookup = lookup.result()
            work = list if lookup else self._tracker.with_new_locations
            fresh: list[Process] = await self._when_up_to_date(work)
            if not lookup and (fresh or self.naming.has_unfinished):
                lookup = self.naming.look_up(fresh)
            if time.monotonic() - surveyed_at >= _QUIET_ROUND_SECONDS - _ROUND_SECONDS:
                surveyed_at = time.monotonic()
                await self._on_snapshot_thread(self._survey)
            if self._tracker.has_backlog:
                await asyncio.sleep(_DISCOVERY_SECONDS)
                continue
            await asyncio.sleep(_ROUND_SECONDS)
            if not lookup:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_QUIET_ROUND_SECONDS - _ROUND_SECONDS):
                        await self._has_news.wait()

    async def _control(
        self,
        request: control.Request,
        user: int | None,
        receive_body: Callable[[], Awaitable[bytes]],
    ) -> control.Reply:
        def find() -> Target | control.Reply:
            return entitled_target(self._tracker.targets, request, user)

        def act() -> control.Reply:
            # It is looked up again, since it may have been retired while the body arrived.
            if not isinstance(target := find(), Target):
                return target
            if request.action in control.SWITCHES:
                return switch(target, request)
            return scans.answer(target, request.action, body)

        if not isinstance(found := await self._when_up_to_date(find), Target):
            return found
        if request.action == control.GET_REPORT:
            report = await self.report(found.id)
            own = tuple(process for process in report.processes if process.id == found.id)
            packed = await asyncio.to_thread(capture.encode, Report(report.taken_at, own))
            return control.reply(control.DONE, "", packed)
        body = await receive_body() if request.body_bytes else b""
        return await self._when_up_to_date(act)

    @contextlib.asynccontextmanager
    async def running(self, control_listener: socket.socket) -> AsyncIterator[None]:
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        # Pass the GIL on often, so that a large report does not delay the opening of new segments.
        sys.setswitchinterval(_GIL_TURN_SECONDS)
        if self._state:
            handover.resume(self._state, self._tracker, self._programs, self.symbolizer)
        self._pump_thread.start()
        try:
            self._tracker.open_new()
            self.symbolizer.start()
            async with asyncio.TaskGroup() as group, contextlib.AsyncExitStack() as stack:
                for chore in (self._keep_discovering, self._keep_tracking):
                    stack.callback(group.create_task(chore()).cancel)
                await stack.enter_async_context(control.serving(self._control, control_listener))
                yield
        finally:
            self._tracker.is_closing = True
            self._pump.stop()
            self._pump_thread.join()
            self._snapshot_thread.shutdown(cancel_futures=True)
            try:
                self.naming.close()
                if self._state:
                    handover.save(self._state, self._tracker, self._programs, self.symbolizer)
            finally:
                self._tracker.close()

    def is_draining(self) -> bool:
        return (
            self._pump_thread.is_alive()
            and self._pump.stalled_seconds() < _PUMP_STALL_SECONDS
            and self._tracker.stalled_seconds() < _SNAPSHOT_STALL_SECONDS
        )

    def before_retiring(self, look: Callable[[Target, Process], None]) -> None:
        """Calls `look` on the snapshot thread for each ended process, while it has a ledger."""
        earlier = self._tracker.before_retiring

        def look_too(target: Target, process: Process) -> None:
            earlier(target, process)
            look(target, process)

        self._tracker.before_retiring = look_too

    async def targets(self) -> tuple[Target, ...]:
        """Every running process, without waiting for the ended ones to be retired."""
        self._tracker.open_new()
        return self._tracker.targets

    async def inspect(self, look: Callable[[Tracker], Result]) -> Result:
        return await self._when_up_to_date(lambda: look(self._tracker))

    def _report_of(self, processes: tuple[Process, ...]) -> Report:
        omitted, unobserved = self._tracker.omitted_processes, self._health.unobserved()
        return Report(time.time(), processes, omitted, unobserved_processes=unobserved)

    def post_mortem_outlines(self) -> list[Process]:
        """An outline of each post-mortem in the state directory. It can wait for the disk."""
        return self._exits.outlines() if self._exits else []

    async def post_mortem(self, id_: str) -> list[Process]:
        """The process with this id from the state directory, if it is there."""
        return await asyncio.to_thread(self._exits.load, id_) if self._exits else []

    async def brief_report(self, *, with_post_mortems: bool = False) -> Report:
        """A report without sites and stacks, which is small and waits for no symbol.

        `with_post_mortems` adds outlines of the ended processes that are now only on disk.
        """

        def take(tracker: Tracker) -> Report:
            self._are_suspects_wanted = True
            processes = [*tracker.ended, *tracker.running(SiteDetail.NONE)]
            if with_post_mortems:
                known = {process.id for process in processes}
                processes += (p for p in self.post_mortem_outlines() if p.id not in known)
            processes.sort(key=lambda process: process.started_at)
            brief = tuple(
                process._replace(
                    sites=Sites(),
                    frames=b"",
                    locations=(),
                    records=(),
                    notices=(),
                    history=outline(process.history),
                )
                for process in processes
            )
            return self._report_of(brief)

        return await self.inspect(take)

    async def running_pids(self) -> set[int]:
        targets = await self._when_up_to_date(lambda: self._tracker.targets)
        return {target.segment.header.pid for target in targets}

    async def settle(self) -> None:
        """Accounts for every process that has ended, symbols included."""
        await self.naming.look_up(await self._when_up_to_date(self._tracker.with_new_locations))

    async def report(self, only: str | None = None) -> Report:
        """Every process, with symbols. If `only` is a process's id, that one alone."""

        def take() -> Report:
            named = [t.snapshot(SiteDetail.ALL) for t in self._tracker.targets if t.id == only]
            named = named or [process for process in self._tracker.ended if process.id == only]
            processes = named or [*self._tracker.ended, *self._tracker.running(SiteDetail.ALL)]
            processes.sort(key=lambda process: process.started_at)
            return self._report_of(tuple(processes))

        def annotate() -> Report:
            return report._replace(processes=tuple(map(self.naming.named, report.processes)))

        report = await self._when_up_to_date(take)
        await self.naming.look_up(list(report.processes), look_again=True)
        for target in self._tracker.targets:
            self.naming.recheck_site_names(target)
        return await asyncio.to_thread(annotate)

    async def outline(self) -> list[Process]:
        """Every process, without its sites."""
        return await self.inspect(
            lambda tracker: [*tracker.ended, *tracker.running(SiteDetail.NONE)]
        )

    async def last_exit(self, program: str, of_user: int | None = None) -> Report:
        """A report of the program's last exit. It is empty if no such process is known.

        With `of_user`, only that user's processes count.
        """
        ended = await self._when_up_to_date(lambda: tuple(self._tracker.ended))
        if self._exits:
            process = await asyncio.to_thread(
                last_exit_in, self._exits.state_folder, program, ended, of_user
            )
        else:
            process = last_exit_among((p for p in ended if of_user in (None, p.user_id)), program)
        # One that was read from a capture already has its symbols.
        if process and any(process is each for each in ended):
            await self.naming.look_up([process], look_again=True)
            process = await asyncio.to_thread(self.naming.named, process)
        return Report(time.time(), (process,) if process else ())

    async def series(self) -> Series:
        def measure() -> Series:
            limit, targets = _SCRAPE_JUDGING_SECONDS, self._tracker.targets
            judge_those_due((t for t in targets if t.suspicion.cost_seconds < limit), limit)
            self._are_suspects_wanted = True
            read_parts_of_newcomers(targets)
            taken = list(map(self.naming.holdings, self._tracker.targets))
            running = [process for process, _ in taken]
            series = self._programs.series(running, {process.id: held for process, held in taken})
            # Save the totals before they are scraped, so that the next daemon never starts lower.
            self._save_totals()
            return series | self._health.series(running, drain_lag)

        drain_lag = self._health.drain_lag()
        # A scrape waits for new names only briefly: a site that has none yet is left out.
        if fresh := await self._when_up_to_date(self._tracker.with_new_locations):
            await asyncio.wait([self.naming.look_up(fresh)], timeout=_SCRAPE_SYMBOL_WAIT_SECONDS)
        return await self._when_up_to_date(measure)

    def note_scrape(self, seconds: float) -> None:
        self._health.scrape_seconds = seconds
