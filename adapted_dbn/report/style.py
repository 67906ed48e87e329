"""The matplotlib settings of all figures, applied without changing the user's `rcParams`."""

import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_TRUETYPE = 42  # The default is Type 3, which publishers' PDF checks reject.
_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": _TRUETYPE,
    "ps.fonttype": _TRUETYPE,
}


def use_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


class StyledFigure(Figure):
    """A figure that keeps the style when a user saves it: the font type is read at that time."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with use_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """Render in a notebook, which otherwise displays only figures that pyplot created."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()
