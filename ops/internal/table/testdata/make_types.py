"""Writes two Parquet files with PyArrow, so that the reader is tested on another program's files."""

import datetime
import decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

moment = datetime.datetime(2024, 2, 29, 13, 5, 7, 250000)
columns = {
    "text": pa.array(["one", "=two", None]).dictionary_encode(),
    "count": pa.array([-7, None, 2**62]),
    "unsigned": pa.array([2**32 - 1, 0, None], pa.uint32()),
    "ratio": pa.array([2.0, 0.1, float("nan")], pa.float32()),
    "price": pa.array([decimal.Decimal("-12.50"), None, decimal.Decimal("0.05")], pa.decimal128(20, 2)),
    "day": pa.array([moment.date(), None, datetime.date(1969, 12, 31)]),
    "at": pa.array([moment, None, None], pa.timestamp("ms", tz="UTC")),
    "ok": pa.array([True, False, None]),
    "tags": pa.array([[["a"], [], ["b", None]], [], None]),
    "box": pa.array([{"y": 1, "x": "é"}, None, {"y": None, "x": ""}]),
    "bytes": pa.array([b"\xff\x00", None, None]),
}
pq.write_table(pa.table(columns), Path(__file__).with_name("types.parquet"), row_group_size=2, compression="zstd")

# The types that the Go library lacks, or that only Arrow's own schema names.
arrow = {
    "text": ["one", "two"],
    "weight": pa.array([-1.5, None]).cast(pa.float16()),
    "vector": pa.array([[0.25, 2.0], []]).cast(pa.list_(pa.float16())),
    "took": pa.array([90_061, -1], pa.duration("s")),
    "laps": pa.array([{"best": 1_500_000}, None], pa.struct({"best": pa.duration("ns")})),
}
pq.write_table(pa.table(arrow), Path(__file__).with_name("arrow.parquet"))
