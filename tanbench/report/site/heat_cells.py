"""The shaded cells of a board's tables by task and by attack family."""

from typing import NamedTuple

from tanbench.report.tables import format_number

INCOMPLETE_FLAG = "failed or missing seeds"


class HeatCell(NamedTuple):
    """A value in a shaded table."""

    value: float
    #: From 0 to 9.
    shade: int
    #: The names of its flags, joined.
    flags: str

    @property
    def text(self) -> str:
        """The value, with three decimals."""
        return format_number(self.value)

    @property
    def compact_text(self) -> str:
        """The value, with two decimals and no leading zero, for a table with many columns."""
        text = format_number(self.value, "z.2f")
        return (
            "1" if text == "1.00" else text.replace("0.", ".") if text.lstrip("-").startswith("0.") else text
        )


def create_heat_cell(value: float, display_range: tuple[float, float], flags: str) -> HeatCell:
    """Return the cell of `value` and `flags`, shaded by its position in `display_range`."""
    low, high = display_range
    return HeatCell(value, min(9, int(9.99 * (value - low) / (high - low))) if value > low else 0, flags)
