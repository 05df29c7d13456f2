"""Gives sites the keys by which a text report adds them up: by stack, function or module."""

from collections.abc import Callable, Sequence

from collector.analysis.call_tree import CallTree, Numbering
from collector.analysis.origins import Origin
from collector.analysis.stacks import COMPREHENSIONS, Frame, mark_of, short_function
from collector.arrays import Array, np
from collector.model import Process


def _tests(by: str) -> list[Callable[[Frame], bool]]:
    """A site is charged to its innermost frame that passes the first test, or else the next.

    A function should be the user's own. A module may be any library, since that is what the reader
    who asks for modules wants to find.
    """
    levels = [Origin.OWN, Origin.PACKAGE] * (by == "function") + [Origin.COMMON]

    def at_least(level: Origin) -> Callable[[Frame], bool]:
        return lambda frame: mark_of(frame).origin >= level and frame.function not in COMPREHENSIONS

    return [*map(at_least, levels), lambda frame: mark_of(frame).is_script]


def charged_frame(frames: Sequence[Frame], by: str) -> Frame:
    """The frame that stands for a stack when sites are added up by "function" or "module"."""
    return next((frame for test in _tests(by) for frame in filter(test, frames)), frames[0])


def caller_keys(tree: CallTree, stacks: Array, numbers: Numbering, by: str) -> Array:
    """By the function or the module of each stack's `charged_frame`."""
    frames_at = tree.stacks.frames_at
    stacks = tree.from_the_program(stacks)
    charged = np.zeros_like(stacks)

    def innermost(test: Callable[[Frame], bool], among: Array) -> Array:
        return tree.innermost(among, lambda location: any(map(test, frames_at(location))))

    for test in _tests(by):
        rest = np.flatnonzero(charged == 0)
        charged[rest] = innermost(test, stacks[rest])
    charged = np.where(charged > 0, charged, stacks)
    locations, indexes = np.unique(tree.locations_of(charged[charged > 0]), return_inverse=True)

    def key(frame: Frame) -> int:
        if by == "module":
            return numbers[frame.container]
        function = short_function(frame.title) if frame.function else frame.title
        return numbers[frame.module or frame.file, function]

    keys = np.zeros(len(stacks), np.uint64)
    by_location = [key(charged_frame(frames_at(location), by)) for location in locations.tolist()]
    keys[charged > 0] = np.array(by_location, np.uint64)[indexes]
    return keys


def stack_keys(process: Process, tree: CallTree, stacks: Array, numbers: Numbering) -> Array:
    """Two processes have the same stack if its frames have the same offsets in the same files.

    One line of a script reaches malloc by many ways through its interpreter. Those are folded away,
    so the stacks would look alike, and they get one key.
    """

    def place(location_id: int) -> list[int]:
        location = process.locations[location_id]
        if location.module is None:
            return [numbers[location]]
        module = process.modules[location.module]
        return [numbers[module.build_id or module.path, location.offset]]

    def is_script(location_id: int) -> bool:
        mark = tree.stacks.mark_at(location_id)
        return mark.is_script and mark.origin > Origin.INTERPRETER

    def place_outside(location_id: int) -> list[int]:
        is_inside = tree.stacks.mark_at(location_id).origin == Origin.INTERPRETER
        return [] if is_inside else place(location_id)

    if not tree.stacks.has_scripts:
        return tree.identities(stacks, place)
    keys, has_script = np.empty(len(stacks), np.uint64), tree.innermost(stacks, is_script) > 0
    keys[has_script] = tree.identities(stacks[has_script], place_outside)
    keys[~has_script] = tree.identities(stacks[~has_script], place)
    return keys
