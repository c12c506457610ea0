"""Times as people write them."""

import re

_TIME = re.compile(r"(-?)(?:(?:(\d+):)?(\d+):(?=[0-5]\d(?!\d)))?((?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)", re.IGNORECASE)
# Thousands that cannot be taken for decimals: set off by spaces, or by one mark with the other before the decimals.
_CLEARLY_GROUPED = re.compile(r"\d{1,3}(?:([^\S\t])\d{3}(?:[.,]\d+)?|(,)\d{3}\.\d+|(\.)\d{3},\d+)")
_GROUPED = re.compile(r"[1-9]\d{0,2},\d{3}")


def parse_time(text: str) -> float | None:
    """Seconds from `90`, `1:30` or `0:01:30`, with a decimal point or comma; None if the text is not a time."""
    if grouped := _CLEARLY_GROUPED.fullmatch(text.strip()):
        text = text.replace(next(filter(None, grouped.groups())), "")
    if not (match := _TIME.fullmatch(text.strip().removeprefix("+").replace("\N{MINUS SIGN}", "-"))):
        return None
    sign, hours, minutes, seconds = match.groups()
    if hours and int(minutes) >= 60:
        return None
    total = 3600 * float(hours or 0) + 60 * float(minutes or 0) + float(seconds.replace(",", "."))
    return -total if sign else total


def may_be_thousands(text: str) -> bool:
    """Whether its comma could as well group digits as mark decimals, as in `1,500`."""
    return bool(_GROUPED.fullmatch(text.strip()))
