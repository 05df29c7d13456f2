"""Adds up the running processes of one program, its workers, so that they read as one process.

Two workers share a site if it has the same domain, task and stack in both. Stacks are compared by
their offsets in the same files, because each process numbers its own and loads its code elsewhere.
"""

import bisect
import hashlib
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from collector.analysis.call_tree import CallTree
from collector.analysis.grouping import Groups, Members
from collector.analysis.mapped_sites import bytes_in_use
from collector.analysis.ranking import Domain, Group
from collector.analysis.resident import as_resident, counted_once, growth_of, parts_of, total_memory
from collector.analysis.trends import Growth, Suspect, Trends
from collector.arrays import Array, np
from collector.base.times import AFTER_WARM_UP
from collector.model import Heap, Location, LostSize, Module, Point, Process, Scan
from collector.parts import Parts, Resident
from collector.sites import TOTAL_COLUMNS, Figures, Sites

_ID_PREFIX = "program:"

# A worker stands out if it is above the median by more than each of these margins.
_LEAST_EXCESS_BYTES = 256 << 10
_LEAST_RESIDENT_EXCESS_BYTES = 2 << 20  # which pages of code a worker has run differs by chance
_SIZE_SHARE, _GROWTH_SHARE = 0.25, 0.03  # of the median worker's size
_SPREADS = 6  # times the workers' median distance from their median
_SAMPLING_ERRORS = 4
_FEWEST_TO_COMPARE = 3


def program_id(program: str) -> str:
    """The id that stands for all of a program's running processes."""
    return _ID_PREFIX + program


def program_in(id_: str) -> str | None:
    """The program that an id stands for, or None if it is the id of one process."""
    return id_.removeprefix(_ID_PREFIX) if id_.startswith(_ID_PREFIX) else None


def processes_with_id(processes: Iterable[Process], id_: str) -> list[Process]:
    return [p for p in processes if p.id == id_ or (p.running and p.program == program_in(id_))]


def with_workers(processes: Iterable[Process]) -> dict[str, list[Process]]:
    """The running processes of each program that has more than one."""
    running: dict[str, list[Process]] = {}
    for process in processes:
        if process.running:
            running.setdefault(process.program, []).append(process)
    return {program: workers for program, workers in running.items() if len(workers) > 1}


def _far_above(values: dict[str, int], margin: float) -> list[str]:
    if len(values) < _FEWEST_TO_COMPARE:
        return []
    median = statistics.median(values.values())
    spread = statistics.median(abs(value - median) for value in values.values())
    bound = median + max(margin, _LEAST_EXCESS_BYTES, _SPREADS * spread)
    return [id_ for id_, value in values.items() if value > bound]


def _odd_in_resident_memory(
    workers: Sequence[Process], trends: dict[str, Trends]
) -> dict[str, str]:
    """Resident sizes are measured, so they show a difference that sampling would hide."""
    sizes = {worker.id: worker.resident_bytes for worker in workers if worker.resident_bytes}
    usual = statistics.median(sizes.values() or [0])
    old_enough = (worker for worker in workers if trends[worker.id].baseline_seconds)
    gains = {w.id: growth.total for w in old_enough if (growth := growth_of(w, AFTER_WARM_UP))}
    larger = _far_above(sizes, max(_LEAST_RESIDENT_EXCESS_BYTES, _SIZE_SHARE * usual))
    faster = _far_above(gains, max(_LEAST_RESIDENT_EXCESS_BYTES, _GROWTH_SHARE * usual))
    return dict.fromkeys(larger, "holds more") | dict.fromkeys(faster, "grows faster")


def odd_workers(workers: Sequence[Process]) -> dict[str, str]:
    """By id, the workers that hold or gain far more than the others, each with which it is."""
    # A master holds what it loaded before it forked, which its workers' figures leave out.
    parents = {worker.parent_pid for worker in workers}
    workers = [worker for worker in workers if worker.pid not in parents]
    trends = {worker.id: Trends(worker) for worker in workers}
    odd = _odd_in_resident_memory(workers, trends)
    # A worker whose growth counts from its start is too young to be compared.
    growth = {id_: each.heap_growth() for id_, each in trends.items() if each.baseline_seconds}
    for domain in Group(list(workers)).domains():
        sizes = {w.id: bytes_in_use(w, h) + h.figures.unverified_bytes for w, h in domain.heaps}
        usual = statistics.median(sizes.values())
        noise = _SAMPLING_ERRORS * (2 * usual * max(w.sample_bytes for w in workers)) ** 0.5
        gains = {id_: growth[id_][domain.name] or 0 for id_ in sizes if id_ in growth}
        odd |= dict.fromkeys(_far_above(sizes, max(noise, _SIZE_SHARE * usual)), "holds more")
        if not domain.has_mappings:  # their growth is one of size, and not of what is resident
            odd |= dict.fromkeys(
                _far_above(gains, max(noise, _GROWTH_SHARE * usual)), "grows faster"
            )
    return odd


def _total_heap(id_: int, domain: Domain) -> Heap:
    def summed(histogram: str) -> tuple[int, ...]:
        each = (getattr(heap.figures, histogram) for _, heap in domain.heaps)
        return tuple(map(sum, zip(*each, strict=False)))

    totals = [
        domain.total(name) if name in TOTAL_COLUMNS else summed(name) for name in Figures._fields
    ]
    figures = Figures._make(totals)._replace(peak_bytes=domain.peak_bytes)
    failures = sum(heap.failed_allocations for _, heap in domain.heaps)
    return Heap(domain.name, figures, failures, 0, 0.0, (), id_, domain.has_mappings)


def _nearest(points: Sequence[Point], seconds: float) -> Point:
    at = bisect.bisect(points, seconds, key=lambda point: point.seconds)
    return min(points[max(0, at - 1) : at + 1], key=lambda point: abs(point.seconds - seconds))


def _total_history(workers: Sequence[Process], domains: Sequence[Domain]) -> tuple[Point, ...]:
    """The workers' sums at the times of the first one's points. Sites are left out."""
    first = workers[0]
    times = np.array([point.seconds for point in first.history])

    def at_times(worker: Process, values: list[int]) -> Array:
        delay = worker.started_at - first.started_at
        own_times = [delay + point.seconds for point in worker.history]
        known = np.array(values, float)
        return np.interp(times, own_times, known, left=0) if values else np.zeros(len(times))

    def sums(figure: str, domain: Domain) -> Array:
        each = [
            at_times(worker, [sum(getattr(p, figure)[heap.id :][:1]) for p in worker.history])
            for worker, heap in domain.heaps
        ]
        total: Array = np.sum(each, axis=0)
        return total

    def parts_at(seconds: float) -> Parts:
        """Each worker counts with its nearest point, from its start on."""
        ages = ((w, seconds + first.started_at - w.started_at) for w in workers if w.history)
        points = [_nearest(w.history, age) for w, age in ages if age >= 0]
        return counted_once([as_resident(p.resident, p.resident_bytes) for p in points])

    parts = [p.program.parts if p.program else parts_at(p.seconds) for p in first.history]
    live, unverified = ([sums(f, d) for d in domains] for f in ("live_bytes", "unverified_bytes"))
    return tuple(
        Point(
            point.seconds,
            sum(parts[index]) or None,
            tuple(int(sizes[index]) for sizes in live),
            tuple(int(sizes[index]) for sizes in unverified),
            resident=point.resident and Resident(parts[index], Parts()),
        )
        for index, point in enumerate(first.history)
    )


def _total_scan(workers: Sequence[Process]) -> Scan | None:
    if not (scans := [worker.scan for worker in workers if worker.scan]):
        return None
    blocks: Counter[tuple[int, str | None]] = Counter()
    for scan in scans:
        blocks.update({(lost.size, lost.type): lost.blocks for lost in scan.sizes})
    sizes = (LostSize(size, count, type_) for (size, type_), count in blocks.items())
    coverage = f"This adds up the latest scans of {len(scans)} of the {len(workers)} processes."
    return max(scans, key=lambda scan: scan.taken_at)._replace(
        lost_blocks=sum(scan.lost_blocks for scan in scans),
        lost_bytes=sum(scan.lost_bytes for scan in scans),
        indirectly_lost_bytes=sum(scan.indirectly_lost_bytes for scan in scans),
        sizes=tuple(sorted(sizes, key=lambda lost: -lost.size * lost.blocks)),
        is_estimate=any(scan.is_estimate for scan in scans),
        notes=(coverage, *dict.fromkeys(note for scan in scans for note in scan.notes)),
    )


def totals(workers: Sequence[Process]) -> Process:
    """One process with the workers' summed heaps and history, and no sites.

    It is as old as the oldest worker. Its peak is the largest worker's, since peaks at different
    moments do not add up. Counters, spans, records and modules are left out.
    """
    workers = sorted(workers, key=lambda worker: worker.started_at)
    domains = sorted(Group(workers).domains(), key=lambda domain: domain.name)
    reasons = dict.fromkeys(reason for worker in workers for reason in worker.incomplete_reasons)
    measured = [worker for worker in workers if worker.resident_bytes]
    return workers[0]._replace(
        id=program_id(workers[0].program),
        sample_bytes=max(worker.sample_bytes for worker in workers),
        incomplete_reasons=tuple(reasons),
        lost_events=sum(worker.lost_events for worker in workers),
        has_partial_history=any(worker.has_partial_history for worker in workers),
        attached_at=min(filter(None, (worker.attached_at for worker in workers)), default=None),
        resident_bytes=sum(parts_of(measured) or ()) or None,
        memory=total_memory(measured),
        heaps=tuple(_total_heap(id_, domain) for id_, domain in enumerate(domains)),
        history=_total_history(workers, domains),
        scan=_total_scan(workers),
        sites=Sites(),
        frames=b"",
        locations=(),
        modules=(),
        counters=(),
        spans=(),
        span_anomalies=(),
        histograms=(),
        records=(),
        notices=(),
    )


def total_growth(trends: Iterable[Trends]) -> dict[str, int | None]:
    """For each domain, the summed growth of the workers whose growth is known."""
    sums: dict[str, int | None] = {}
    for each in trends:
        for domain, grown in each.heap_growth().items():
            sums[domain] = sums.get(domain) if grown is None else grown + (sums.get(domain) or 0)
    return sums


def smallest_visible_leak(trends: Iterable[Trends]) -> int | None:
    """The smallest leak that would be seen in any of the workers that have enough history."""
    sizes = (each.smallest_visible_leak() for each in trends)
    return max((size for size in sizes if size is not None), default=None)


def _hash(*parts: object) -> int:
    """A positive 64-bit number that is the same for the same parts in every run."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) or 1


def _members(worker: Process) -> Members:
    def place(location_id: int) -> list[int]:
        location = worker.locations[location_id]
        if location.module is None:
            return [_hash(location)]
        module = worker.modules[location.module]
        return [_hash(module.build_id or module.path, location.offset)]

    tree, sites = CallTree(worker), worker.sites
    keys = tree.identities(sites.stored("stack"), place)
    for column, names in (("domain", sites.domains), ("task", sites.tasks)):
        keys += np.array([_hash(column, name) for name in names], np.uint64)[sites.stored(column)]
    return Members(worker, tree, np.arange(len(sites)), keys)


def _distinct_slots(keys: Array) -> Array:
    """Slots that depend on the sites' keys, so that a site keeps its slot while workers change.

    The keys are in rising order. Their upper bits are used, and any that repeats is moved up.
    """
    steps = np.arange(len(keys))
    slots: Array = np.maximum.accumulate((keys >> np.uint64(33)).astype(np.int64) - steps) + steps
    return slots.astype(np.uint32)


class WholeProgram:
    """`process` has the workers' totals and their summed sites. One worker stands for itself."""

    def __init__(self, workers: Sequence[Process]) -> None:
        self.workers, self.process = workers, workers[0]
        # For each worker, the row in `process.sites` of each of its own sites.
        self.rows: list[Array] = [np.arange(len(self.process.sites))]
        if len(workers) > 1:
            self._add_up(Groups(list(map(_members, workers))))

    def _add_up(self, groups: Groups) -> None:
        keys = np.concatenate([members.keys for members in groups.members])
        group_keys = keys[groups.first_positions]
        self.rows = groups.split(groups.by_position())
        process, stacks = self._with_call_tree(totals(self.workers), groups)
        columns = {name: groups.sums(groups.column(name)) for name in TOTAL_COLUMNS}
        columns |= {"stack": stacks, "peak_bytes": groups.sums(self._peak_shares())}
        domains, columns["domain"] = self._names(groups, "domain", lambda sites: sites.domains)
        tasks, columns["task"] = self._names(groups, "task", lambda sites: sites.tasks)
        slots = _distinct_slots(group_keys).tobytes()
        sites = Sites(slots, {}, tuple(map(str, domains)), tasks).with_columns(columns)
        has_resident = np.concatenate([w.sites.is_known("resident_bytes") for w in self.workers])
        resident = {"resident_bytes": groups.sums(groups.column("resident_bytes"))}
        sites = sites.with_columns(resident, known=groups.sums(has_resident.astype(np.uint64)) > 0)
        if process.scan:
            sites = sites.with_columns({"lost_bytes": groups.sums(groups.column("lost_bytes"))})
        self.process = process._replace(sites=self._with_births(sites, groups))

    def _names(
        self, groups: Groups, column: str, names_in: Callable[[Sites], Sequence[str | None]]
    ) -> tuple[tuple[str | None, ...], Array]:
        """One list of all the workers' domains or tasks, and each group's index into it."""
        numbers: dict[str | None, int] = {}
        indexes = []
        for sites in (worker.sites for worker in self.workers):
            own = [numbers.setdefault(name, len(numbers)) for name in names_in(sites)]
            indexes.append(np.array(own, np.uint32)[sites.stored(column)])
        return tuple(numbers), np.concatenate(indexes)[groups.first_positions]

    def _peak_shares(self) -> Array:
        """By position, the sites' shares of each domain's peak in the worker that has that peak."""
        shares = {worker.id: np.zeros(len(worker.sites), np.uint64) for worker in self.workers}
        for domain in Group(list(self.workers)).domains():
            if worker := domain.process_with_the_peak:
                rows = worker.sites.in_domain(domain.name)
                shares[worker.id][rows] = worker.sites.column("peak_bytes")[rows]
        return np.concatenate(list(shares.values()))

    def _with_births(self, sites: Sites, groups: Groups) -> Sites:
        """Adds when the live blocks were allocated, counted from the oldest worker's start."""
        start = min(worker.started_at for worker in self.workers)
        delays = groups.by_member([1000 * (worker.started_at - start) for worker in self.workers])
        is_known = np.concatenate([w.sites.is_known("mean_birth_ms") for w in self.workers])
        weights = groups.column("live_bytes").astype(float) * is_known
        weight = groups.sums(weights)
        mean = groups.sums(weights * (groups.column("mean_birth_ms") + delays)) / weight.clip(min=1)
        return sites.with_columns({"mean_birth_ms": mean}, known=weight > 0)

    def _with_call_tree(self, process: Process, groups: Groups) -> tuple[Process, Array]:
        """Gives `process` a tree with the stack of each group's first site, and returns those."""
        is_first = np.zeros(sum(map(len, self.rows)), bool)
        is_first[groups.first_positions] = True
        stacks, frames = np.zeros(len(groups), np.uint32), [np.zeros((1, 2), np.uint32)]
        locations: list[Location] = []
        modules: list[Module] = []
        frame_count = 0
        for members, rows, used in zip(
            groups.members, self.rows, groups.split(is_first), strict=True
        ):
            if not used.any():
                continue
            worker, tree = members.process, members.tree
            own_stacks = tree.checked(worker.sites.stored("stack")[used])
            location_ids = tree.locations_in(own_stacks)
            pruned, new_frames = tree.pruned(own_stacks, location_ids)
            # This worker's frames and locations go after those of the earlier workers.
            records = np.frombuffer(pruned, np.uint32).reshape(-1, 2)[1:].copy()
            records[records[:, 0] > 0, 0] += frame_count
            records[:, 1] += len(locations)
            frames.append(records)
            stacks[rows[used]] = (new_frames[own_stacks] + frame_count) * (own_stacks > 0)
            frame_count += len(records)
            for location in map(worker.locations.__getitem__, location_ids):
                module = None if location.module is None else location.module + len(modules)
                locations.append(location._replace(module=module))
            modules += worker.modules
        tree_bytes = np.concatenate(frames).tobytes()
        joined = process._replace(frames=tree_bytes, locations=tuple(locations))
        return joined._replace(modules=tuple(modules)), stacks

    def growth(self, of_workers: Sequence[Growth]) -> Growth:
        """Adds up the growth of each worker's sites. A sum is known if any part of it is."""
        if len(of_workers) == 1:
            return of_workers[0]
        total = Growth.unknown(len(self.process.sites))
        for rows, growth in zip(self.rows, of_workers, strict=True):
            np.add.at(total.bytes, rows, growth.bytes)
            total.is_known[rows[growth.is_known]] = True
        return total

    def suspects(self, trends: Sequence[Trends]) -> dict[int, list[tuple[Suspect, Process]]]:
        """By row, the suspects among each worker's `trends`, with that worker, likeliest first."""
        found = [
            (int(rows[suspect.row]), suspect, worker)
            for worker, rows, each in zip(self.workers, self.rows, trends, strict=True)
            for suspect in each.suspects()
        ]
        if len(self.workers) > 1:
            found.sort(key=lambda each: -each[1].score)
        by_row: dict[int, list[tuple[Suspect, Process]]] = {}
        for row, suspect, worker in found:
            by_row.setdefault(row, []).append((suspect, worker))
        return by_row
