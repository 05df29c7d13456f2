"""Names are measured as a terminal draws them."""

import pytest

from collector.base.text import columns, fit, pad
from collector.views.text.lines import more


@pytest.mark.parametrize(
    ("text", "width"),
    [("plain", 5), ("\u65e5\u672c", 4), ("cafe\u0301", 4), ("\u1112\u1161\u11ab", 2)],
    ids=["ascii", "wide", "combining accent", "hangul in parts"],
)
def test_a_name_takes_the_columns_of_its_glyphs(text, width):
    assert columns(text) == width
    assert pad(text, 8) == text + " " * (8 - width)
    assert columns(fit(text * 30, 20)) <= 20


def test_one_item_left_out_is_in_the_singular():
    assert list(more(6, "sizes", 5)) == ["  and 1 more size; the JSON report has all"]
    assert list(more(7, "sizes", 5)) == ["  and 2 more sizes; the JSON report has all"]
