"""The dashboard's data on resident memory: the sentence on what grew, the parts, and the pins."""

from collections.abc import Sequence

from collector.analysis.pins import pins_of
from collector.analysis.resident import growth_of_all
from collector.analysis.whole_program import WholeProgram
from collector.base.times import Since
from collector.model import Process
from collector.views.json_report import Object
from collector.views.text.answer import answer, is_notable, memory_of
from collector.views.text.fragmentation import is_fragmented, remedy


def resident_growth(workers: Sequence[Process], since: Since) -> Object | None:
    """None while there is no earlier reading to compare with."""
    growth, memory = growth_of_all(workers, since), memory_of(workers)
    if not growth or not memory:
        return None
    return growth._asdict() | {
        "total": growth.total,
        "is_notable": is_notable(growth.total, sum(memory.resident.parts)),
    }


def in_window(workers: Sequence[Process], since: Since) -> Object:
    return {"answer": answer(workers, since), "resident_growth": resident_growth(workers, since)}


def fragmentation(whole: WholeProgram) -> Object | None:
    """The sites whose old blocks pin free heap, and a remedy. None unless much of it is free."""
    memory = memory_of(whole.workers)
    if not memory or not is_fragmented(memory):
        return None
    worst = max(whole.workers, key=lambda p: p.memory.resident.parts.heap_free if p.memory else 0)
    return {"pins": pins_of(whole), "remedy": remedy(worst, memory)}
