"""A bar chart as one SVG file, in colours that can be read on both white and black."""

import statistics
from collections.abc import Mapping, Sequence
from html import escape

_TEXT, _OURS, _OTHERS = "#768390", "#2f81f799", "#76839059"
_WIDTH, _LEFT, _LONGEST, _TOP, _ROW = 720, 200, 440, 56, 30


def bar_chart(title: str, subtitle: str, bars: Mapping[str, Sequence[float]], ours: str) -> str:
    """Each bar is a median, with a whisker over the range. Those whose names start with `ours` stand out."""
    scale, height = _LONGEST / max(map(max, bars.values())), _TOP + _ROW * len(bars) + 4
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="14" fill="{_TEXT}">',
        f"<title>{escape(title)}</title>",
        f'<text x="4" y="18" font-size="16" font-weight="600">{escape(title)}</text>',
        f'<text x="4" y="38" font-size="13">{escape(subtitle)}</text>',
    ]
    for row, (name, values) in enumerate(bars.items()):
        y, median, is_ours = _TOP + _ROW * row + _ROW // 2, statistics.median(values), name.startswith(ours)
        low, high = _LEFT + min(values) * scale, _LEFT + max(values) * scale
        parts += [
            f'<g font-weight="{600 if is_ours else 400}">',
            f'<text x="{_LEFT - 10}" y="{y + 5}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{y - 10}" width="{median * scale:.1f}" height="20" rx="2" '
            f'fill="{_OURS if is_ours else _OTHERS}"/>',
            f'<path d="M{low:.1f} {y - 5}v10m0 -5H{high:.1f}m0 -5v10" fill="none" stroke="{_TEXT}" stroke-width="2"/>',
            f'<text x="{high + 8:.1f}" y="{y + 5}">{float(f"{median:.3g}"):,.0f}</text>',
            "</g>",
        ]
    return "\n".join([*parts, "</svg>\n"])
