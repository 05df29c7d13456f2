"""Declarations that are written twice must agree."""

import ctypes
import re

from collector import layout
from collector.model import SPAN_BOUNDS
from support import REPOSITORY, synthetic
from support.builder import ITTAPI
from support.outside import output_of


def compile_assertions(tmp_path, includes, equalities, *flags):
    lines = [f'#include "{path}"' for path in ("stddef.h", *includes)]
    lines += [f'_Static_assert(({a}) == ({b}), "{a}");' for a, b in equalities]
    (tmp_path / "check.c").write_text("\n".join(lines))
    output_of("gcc", "-fsyntax-only", *flags, tmp_path / "check.c")


def python_side():
    for name, value in vars(layout).items():
        if name.isupper():
            yield name, f"{value}ULL"
        elif name in ("Table", "Event", "Counter", "Source", "Span", "Unobserved"):
            yield from ((f"{name.upper()}_{member.name}", member.value) for member in value)
        elif isinstance(value, type) and value.__base__ is ctypes.Structure:
            snake = re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()
            struct = "struct " + snake.replace("event_record", "event")
            yield f"sizeof({struct})", ctypes.sizeof(value)
            for field in (field for field, _ in value._fields_ if field[0] != "_"):
                yield f"offsetof({struct}, {field})", getattr(value, field).offset
                yield f"sizeof((({struct} *)0)->{field})", getattr(value, field).size


def test_python_and_c_agree_on_the_segment(tmp_path):
    equalities = [
        *python_side(),
        ("TABLE_COUNT", len(layout.Table)),
        ("sizeof(struct sample_record)", synthetic.SAMPLE_SIZE),
        ("sizeof(struct lane_record)", synthetic.LANE_SIZE),
        ("offsetof(struct lane_record, loss)", synthetic.LOSS_AT),
        ("offsetof(struct lane_record, rings)", synthetic.RINGS_AT),
        ("offsetof(struct lane_record, tail)", synthetic.TAIL_AT),
    ]
    assert len(equalities) > 150
    compile_assertions(tmp_path, [REPOSITORY / "collector/layout.h"], equalities)


def test_python_and_c_agree_on_the_bounds_of_spans():
    header = (REPOSITORY / "collector/layout.h").read_text()
    listed = re.search(r"#define SPAN_BOUNDS_NS([\s\\\d,]+)", header)[1]
    assert tuple(int(ns) / 1e9 for ns in re.findall(r"\d+", listed)) == SPAN_BOUNDS
    assert len(SPAN_BOUNDS) + 1 == layout.SPAN_BUCKETS


OURS_AND_INTELS = {
    ("itt_function_slot", "__itt_api_info"): "name=name pointer=func_ptr when_unserved=null_func",
    ("itt_domain", "__itt_domain"): "enabled=flags name=nameA number=extra1 next=next",
    ("itt_string", "__itt_string_handle"): "text=strA number=extra1 counter=extra2 next=next",
    ("itt_counter", "__itt_counter_info_t"): (
        "name=nameA domain=domainA type=type counter=index next=next"
    ),
    (
        "itt_host",
        "__itt_global",
    ): "magic=magic functions=api_list_ptr counters=counter_list contexts=counter_metadata_list",
    ("itt_id", "__itt_id"): "words=d1",
    ("itt_histogram", "__itt_histogram"): "domain=domain name=nameA x_type=x_type y_type=y_type",
    ("itt_context", "__itt_context_metadata"): "type=type value=value",
    (
        "itt_early_context",
        "__itt_counter_metadata",
    ): "counter=counter type=type text=str_valueA number=value next=next",
    ("itt_clock_info", "__itt_clock_info"): "frequency=clock_freq base=clock_base",
    ("itt_clock", "__itt_clock_domain"): "info=info describe=fn data=fn_data",
    ("itt_section", "__itt_section_info"): "start=start_addr size=size",
    ("itt_module", "__itt_module_object"): (
        "id=module_id name=module_name sections=section_array section_count=section_number"
    ),
}


def test_our_declarations_match_intels_headers(tmp_path, build):
    equalities = [(f"(int)__itt_metadata_{t.name.lower()}", t.value) for t in layout.Counter]
    for (ours, intels), fields in OURS_AND_INTELS.items():
        if ours != "itt_host":  # only its common prefix is declared
            equalities.append((f"sizeof(struct {ours})", f"sizeof({intels})"))
        for our_field, their_field in (pair.split("=") for pair in fields.split()):
            equalities.append(
                (f"offsetof(struct {ours}, {our_field})", f"offsetof({intels}, {their_field})")
            )
    equalities += [
        ("__itt_heap_leaks", 1 << layout.RECORD_LEAKS),
        ("__itt_heap_growth", 1 << layout.RECORD_GROWTH),
    ]
    headers = [
        ITTAPI / "include/ittnotify.h",
        ITTAPI / "src/ittnotify/ittnotify_config.h",
        REPOSITORY / "collector/agent/itt/abi.h",
    ]
    compile_assertions(tmp_path, headers, equalities, build.itt[0])
