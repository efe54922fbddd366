import pytest
from rich.console import Console

from clickstream.admin.cli.output import table
from clickstream.admin.cli.queries import _percent


def lines(rows, width):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(table(rows))
    return [line.rstrip() for line in captured.get().splitlines() if line.strip(" ─")]


@pytest.mark.parametrize("width", range(30, 190, 7))
def test_a_wide_table_goes_on_below_and_folds_no_number(width):
    rows = [{"day": f"2026-01-0{day}"} | {f"+{n}": day * 10**n for n in range(12)} for day in (1, 2)]
    read = {}
    for line in lines(rows, width):
        assert len(line) <= width
        key, *cells = line.split()
        read.setdefault(key, []).extend(cells)
    assert read == {"day": list(rows[0])[1:]} | {row["day"]: [f"{row[f'+{n}']:,}" for n in range(12)] for row in rows}


def test_long_text_is_folded_before_a_table_is_split():
    heading, first, *rest = lines([{"page": "/" + "x" * 99, "page_views": 1_234_567_890}], 45)
    assert "views" in heading and first.endswith(" 1,234,567,890")
    assert "".join(line.split()[0] for line in [first, *rest]) == "/" + "x" * 99


def test_shares_line_up_and_are_none_or_all_only_if_they_are():
    shown = lines([{"share": _percent(rate)} for rate in (0, 0.0004, 0.25, 0.9996, 1)], 80)
    assert shown == ["  share", "   0.0%", "  <0.1%", "  25.0%", " >99.9%", " 100.0%"]
