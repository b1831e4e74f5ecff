"""Python's values as a scenario's TOML."""

from __future__ import annotations

import hashlib
import json
import numbers
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import Error, InputError

if TYPE_CHECKING:
    import pandas


# The steps of a key in the tables whose entries users name. All others have two.
DEPTHS = {"providers": 4, "classes": 3, "failures": 3}


@dataclass(frozen=True)
class Writer:
    folder: Path | None = None
    """Where data frames are saved: with the results, so that `resolved.toml` can repeat the run."""

    def scenario(self, scenario: Mapping[str, object]) -> str:
        """A line for each key, so that an error can point at it."""
        keys = dotted(scenario)
        return "".join(
            f"{'.'.join(map(bare, steps))} = {self.value(value, '.'.join(steps))}\n" for steps, value in keys
        )

    def overrides(self, overrides: Mapping[str, object]) -> list[str]:
        return [f"{'.'.join(steps)}={self.value(value, '.'.join(steps))}" for steps, value in dotted(overrides)]

    def pair(self, key: object, value: object, place: str) -> str:
        return f"{bare(key)} = {self.value(value, place)}"

    def value(self, value: object, place: str) -> str:
        """`place` is its dotted key, for a message."""
        pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
        match value:
            case None:
                return quoted("none")
            case bool():
                return str(value).lower()
            case _ if numpy and isinstance(value, numpy.timedelta64):
                return quoted(f"{value / numpy.timedelta64(1, 's'):.9f}s")
            case numbers.Integral():
                return str(int(value))
            case numbers.Real():
                return repr(float(value))
            case str() | os.PathLike():
                text = os.fsdecode(value)
                return quoted(str(Path(text).expanduser()) if text.startswith("~/") else text)
            case timedelta():
                return quoted(f"{value.total_seconds():f}s")
            case Mapping():
                return "{ " + ", ".join(self.pair(key, inner, f"{place}.{key}") for key, inner in value.items()) + " }"
            case _ if pandas and isinstance(value, pandas.DataFrame):
                return quoted(str(self.save(value)))
            case _ if numpy and isinstance(value, numpy.bool_):
                return self.value(bool(value), place)
            case Iterable() if not isinstance(value, bytes | Set):
                return "[" + ", ".join(self.value(inner, place) for inner in value) + "]"
        remedy = "give a number, a string, a list, a dict, a path, a timedelta or a pandas data frame"
        raise InputError(f"{place}: a scenario cannot hold a {type(value).__name__}\n  = help: {remedy}")

    def save(self, frame: pandas.DataFrame) -> Path:
        if self.folder is None:
            remedy = "write it to a file with to_csv, and give that path"
            raise InputError(f"a data frame has no path that a scenario or a script could name\n  = help: {remedy}")
        content, ending = trace(frame)
        # Named by its content, so that it replaces no other file.
        path = self.folder.absolute() / f"trace-{hashlib.sha256(content).hexdigest()[:12]}.{ending}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as cause:
            raise Error(f"cannot write {path}: {cause.strerror}") from cause
        return path


def dotted(table: Mapping[str, object], outer: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    """Each key with its steps. A table below a key, such as a distribution, is one value; so is an empty one."""
    for key, value in table.items():
        # The dot in a percentile such as p99.9 is no step, nor is one in a sweep's key or a case's name.
        steps = (*outer, *(re.split(r"\.(?!\d)", str(key)) if not outer else [str(key)]))
        if isinstance(value, Mapping) and value and len(steps) < DEPTHS.get(steps[0], 2):
            yield from dotted(value, steps)
        else:
            yield steps, value


def trace(frame: pandas.DataFrame) -> tuple[bytes, str]:
    """A frame as a trace's file, and that file's ending."""
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    frame = frame.reset_index(drop=True)
    for level in levels:
        values = level.to_series().dt.to_timestamp() if str(level.dtype).startswith("period") else level.to_series()
        name = "timestamp" if values.dtype.kind in "mM" else level.name
        if name is not None and name not in frame.columns:
            frame[name] = values.array
    # As dates they need no unit, whatever their column's name says.
    for name in frame.select_dtypes("timedelta"):
        frame[name] = frame[name] + datetime(2000, 1, 1)
    if any(isinstance(cell, dict | list) for _, column in frame.items() if column.dtype == object for cell in column):
        lines = frame.to_json(orient="records", lines=True, date_format="iso", date_unit="ns", double_precision=15)
        return lines.encode(), "jsonl"
    return frame.to_csv(index=False).encode(), "csv"


def bare(key: object) -> str:
    text = str(key)
    return text if text.isascii() and text.replace("_", "").isalnum() else quoted(text)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
