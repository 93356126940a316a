"""How `make bench` judges the admin."""

import pytest

from benchmarks import admin_report
from benchmarks.results import Result


@pytest.mark.parametrize(
    ("small", "large", "verdict"),
    [(20, 299, "holds"), (20, 300, "**misses**"), (200, 400, "holds"), (20, None, "**failed**")],
)
def test_a_page_takes_at_most_twice_as_long_or_is_quick_anyway(small, large, verdict):
    figures = {f"List/done/{size}": [1] for size in ("small", "large")}
    figures |= {"List/pending/small": [small], "List/pending/large": [large] if large else []}
    text = admin_report.render({"admin": Result(1, samples={"cadence": figures})})
    [row] = [line for line in text.splitlines() if line.startswith("| List |")]
    assert row.endswith(f"| {verdict} |")
