"""spin checks the lane protocol and the merge rule, and finds the fault in each weakened form."""

import re
import subprocess

import pytest

from support import repository_files
from support.outside import output_of, require

MODELS = repository_files("tests/models/*.pml")
WEAKENINGS = [
    pytest.param(model, macro, id=f"{model.stem}-{macro}")
    for model in MODELS
    for macro in sorted(set(re.findall(r"def (WEAK_\w+)", model.read_text())))
]


def verify(model, folder, *definitions):
    output_of(require("spin"), *definitions, "-a", model, cwd=folder)
    output_of("gcc", "-DSAFETY", "-w", "pan.c", "-o", "pan", cwd=folder)
    return subprocess.run(["./pan", "-w20"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.stem)
def test_the_model_holds_in_every_state(model, tmp_path):
    verdict = verify(model, tmp_path)
    assert "errors: 0" in verdict
    assert not re.search("not completed|too small", verdict)
    assert int(re.search(r"(\d+) states, stored", verdict)[1]) > 1000


@pytest.mark.parametrize(("model", "macro"), WEAKENINGS)
def test_a_weakened_model_fails(model, macro, tmp_path):
    assert "assertion violated" in verify(model, tmp_path, f"-D{macro}")
