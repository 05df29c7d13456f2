"""Keeps only a process's largest sites, for `--top`, and adds up what that leaves out."""

from collections.abc import Sequence

from collector.analysis.call_tree import CallTree
from collector.analysis.trends import Trends
from collector.arrays import Array, np
from collector.model import OmittedSites, Process


def usual_order(process: Process) -> list[Array]:
    """Sites are ranked by their lost bytes, then by their growth if they are leak suspects, then by
    what they hold, and then by what they allocated."""
    suspected = np.zeros(len(process.sites), np.uint64)
    for suspect in Trends(process).suspects():
        suspected[suspect.row] = suspect.grown_bytes
    column = process.sites.column
    held = column("live_bytes") + column("unverified_bytes")
    return [column("lost_bytes"), suspected, held, column("allocated_bytes")]


def _without_unused_stacks(process: Process) -> Process:
    tree, site_stacks = CallTree(process), process.sites.stored("stack")
    others = [stack for heap in process.heaps for stack in heap.anomaly_stacks]
    for record in process.records:
        others += [record.stack, *(part.stack for part in record.parts)]
    stacks = np.concatenate([site_stacks, tree.checked(np.array(others, np.uint64))])
    of_spans = {span.location for span in process.spans if span.location is not None}
    locations = sorted(of_spans.union(tree.locations_in(stacks)))
    frames, new_frames = tree.pruned(stacks, locations)

    def moved(stack: int) -> int:
        return int(new_frames[stack]) if stack < len(new_frames) else 0

    return process._replace(
        frames=frames,
        locations=tuple(map(process.locations.__getitem__, locations)),
        sites=process.sites.with_columns({"stack": new_frames[tree.checked(site_stacks)]}),
        heaps=tuple(
            heap._replace(anomaly_stacks=tuple(map(moved, heap.anomaly_stacks)))
            for heap in process.heaps
        ),
        records=tuple(
            record._replace(
                stack=moved(record.stack),
                parts=tuple(part._replace(stack=moved(part.stack)) for part in record.parts),
            )
            for record in process.records
        ),
        spans=tuple(
            span
            if span.location is None
            else span._replace(location=locations.index(span.location))
            for span in process.spans
        ),
    )


def with_largest_sites(process: Process, most: int, order: Sequence[Array]) -> Process:
    """`order` has the values that rank the sites. Each later one breaks the earlier ones' ties."""
    sites = process.sites
    if len(sites) <= most:
        return process
    ranked = np.lexsort([~values for values in reversed(order)])
    left_out = ranked[most:]
    sums = (int(sites.column(name)[left_out].sum()) for name in OmittedSites._fields[1:])
    omitted = OmittedSites(len(left_out), *sums)
    if earlier := process.omitted_sites:
        omitted = OmittedSites._make((a + b) % 2**64 for a, b in zip(omitted, earlier, strict=True))
    kept = sites.take(np.sort(ranked[:most]))
    return _without_unused_stacks(process._replace(sites=kept, omitted_sites=omitted))
