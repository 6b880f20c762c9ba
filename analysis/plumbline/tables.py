"""A frame as CSV or JSON, piece by piece, since a table of samples can be huge."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

ROWS_AT_ONCE = 100_000
FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
# Many spreadsheets split at a semicolon or a tab, which would let a formula start inside a cell.
NEEDS_QUOTES = re.compile(r'[,;"\t\n\r]')


def _field(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return "" if isinstance(value, float) and not math.isfinite(value) else str(value)
    text = "'" + value if FORMULA_START.match(value) else value
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def csv_pieces(frame: pd.DataFrame) -> Iterator[str]:
    yield ",".join(map(_field, frame.columns)) + "\n"
    for start in range(0, len(frame), ROWS_AT_ONCE):
        columns = []
        for _, column in frame.iloc[start : start + ROWS_AT_ONCE].items():
            codes, distinct = pd.factorize(column)
            # A missing value has the code -1.
            columns.append(np.array([*map(_field, distinct.astype(object).tolist()), ""], object)[codes])
        yield "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """With None for what is missing or infinite."""
    is_known = frame.notna() & ~frame.astype(object).where(frame.notna(), None).isin([math.inf, -math.inf])
    return frame.astype(object).where(is_known, None).to_dict("records")


def json_pieces(frame: pd.DataFrame, name: str, summary: dict[str, Any] | None = None) -> Iterator[str]:
    """One document: the summary's keys, and the rows under `name`."""
    yield json.dumps((summary or {}) | {name: []}).removesuffix("]}")
    for start in range(0, len(frame), ROWS_AT_ONCE):
        rows = records(frame.iloc[start : start + ROWS_AT_ONCE])
        yield ("," if start else "") + ",".join("\n " + json.dumps(row, allow_nan=False) for row in rows)
    yield "\n]}\n"
