"""What each report says where it has cookieless visitors, whose ids last for one day."""

from typing import Any

from ..schemas.cookieless import PREFIX

VISITORS = "Cookieless visitors are new each day: one who comes on three days counts as three."
FUNNEL = "Cookieless visitors are new each day: one who goes on after midnight drops out, and may begin again."
HISTORY = "Cookieless visitors are new each day: each day counts as another person, whose first visit it is."
JOURNEY = "A cookieless id lasts until midnight. Other days are here only if the person signed in on them."


def left_out_of_retention(visitors: int) -> str:
    return f"This leaves out {visitors:,} cookieless visitor(s), who are new each day and cannot be seen to return."


def is_daily(column: str) -> str:
    """A condition in SQL."""
    return f"starts_with({column}, '{PREFIX}')"


def noted(report: dict[str, Any], note: str | None) -> dict[str, Any]:
    """It has a key of its own too, so that a page can set it beside the figure."""
    return report | {"notes": [*report["notes"], note], "cookieless_note": note} if note else report
