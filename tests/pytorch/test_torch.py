"""PyTorch, which is too large for `make test`: `make test-torch` runs this."""

import json
import sys

import pytest

from collector.storage import capture
from support import REPOSITORY
from support.product import span_counts
from support.reference import logged_spans

MODEL = (sys.executable, REPOSITORY / "examples/torch_model.py")
STEPS, OUTPUT_BYTES = 20, 32 * 32 * 32 * 32 * 4


def test_operators_are_counted_as_the_reference_collector_logs_them(build, product, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    outcome = product.run(*MODEL, flags=["--no-malloc", "--trace", "trace.json"])
    counts = span_counts(outcome.process)
    assert counts == logged_spans(build, product.folder, *MODEL)
    assert counts["task", "PyTorch", "aten::conv2d"] == 2 * STEPS
    assert counts["task", "PyTorch", "aten::sigmoid"] == STEPS
    events = json.loads((product.folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == sum(counts.values())
    convolutions = [event for event in events if event["name"] == "convolution"]
    assert convolutions
    assert all(event["args"]["metadata"].startswith("cpu,convolution,") for event in convolutions)


@pytest.mark.parametrize("sample_bytes", ["0", "512K"])
def test_the_kept_outputs_are_charged_to_their_operator(product, sample_bytes):
    done = product("run", "-o", "capture", "--sample-bytes", sample_bytes, "--", *MODEL)
    assert done.returncode == 0, done.stderr
    # Not as JSON, which spells out half a million deep stacks.
    processes = capture.load(str(product.folder / "capture")).processes
    held = [site.figures for p in processes for site in p.sites if site.task == "aten::sigmoid"]
    assert sum(figures.allocated_bytes for figures in held) == pytest.approx(
        STEPS * OUTPUT_BYTES, rel=0.1
    )
    assert sum(figures.peak_bytes for figures in held) >= 0.9 * (STEPS - 1) * OUTPUT_BYTES
