"""Pictures that show themselves in a notebook."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plot:
    """One picture, as the command writes it."""

    name: str
    svg: str = field(repr=False)
    png: bytes = field(repr=False)

    def _repr_png_(self) -> bytes:
        return self.png


class Plots(Mapping[str, Plot]):
    """Pictures by name."""

    def __init__(self, plots: list[Plot]) -> None:
        self._plots = {plot.name: plot for plot in plots}

    def __getitem__(self, name: str) -> Plot:
        if name not in self._plots:
            raise KeyError(f"there is no plot {name}; there are {list(self)}")
        return self._plots[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plots)

    def __len__(self) -> int:
        return len(self._plots)

    def __repr__(self) -> str:
        return f"Plots({list(self)})"

    def _repr_html_(self) -> str:
        figure = '<p><code>{0}</code><br><img alt="{0}" style="max-width: 100%" src="data:image/png;base64,{1}"></p>'
        return "".join(figure.format(html.escape(name), base64.b64encode(self[name].png).decode()) for name in self)
