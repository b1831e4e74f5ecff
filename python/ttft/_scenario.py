"""Python's values as a scenario's TOML."""

from __future__ import annotations

import hashlib
import json
import numbers
import os
import sys
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import Error, InputError

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Writer:
    folder: Path
    """Where data frames are saved: with the results, so that `resolved.toml` can repeat the run."""

    def scenario(self, scenario: Mapping[str, object]) -> str:
        """A line for each key, so that an error can point at it."""
        lines: list[str] = []
        for name, value in scenario.items():
            if isinstance(value, Mapping):
                inner = [f"{bare(name)}.{self.pair(key, inner, f'{name}.{key}')}" for key, inner in value.items()]
                lines += inner or [f"{bare(name)} = {{}}"]
            else:
                lines.append(self.pair(name, value, name))
        return "".join(f"{line}\n" for line in lines)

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
            case numbers.Integral():
                return str(int(value))
            case numbers.Real():
                return repr(float(value))
            case str() | os.PathLike():
                return quoted(os.fsdecode(value))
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
        content, ending = trace(frame)
        # Named by its content, so that it replaces no other file.
        path = self.folder.absolute() / f"trace-{hashlib.sha256(content).hexdigest()[:12]}.{ending}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as cause:
            raise Error(f"cannot write {path}: {cause.strerror}") from cause
        return path


def trace(frame: pandas.DataFrame) -> tuple[bytes, str]:
    """A frame as a trace's file, and that file's ending."""
    if frame.index.name is None and frame.index.dtype.kind in "mM":
        frame = frame.rename_axis("timestamp")
    frame = frame.reset_index(drop=frame.index.names == [None] or frame.index.name in frame.columns)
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
