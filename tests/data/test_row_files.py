"""The file format of cached rows."""

import zlib

import numpy as np
import pyarrow as pa
import pytest

from tanbench.data.row_files import read_batches, write_batches

COLUMNS = [
    ([0, 255], pa.uint8()),
    ([0, 256], pa.uint16()),
    ([1, 2**32 - 1], pa.uint32()),
    ([1, 2**32], pa.float64()),
    ([1, -1], pa.float64()),
    ([1, 0.5], pa.float64()),
    ([0.5, 1], pa.float64()),
    ([1, np.nan], pa.float64()),
    ([np.inf, 1], pa.float64()),
]


@pytest.mark.parametrize("identifiers", [{}, {"id": pa.array(["a", "é"])}], ids=["numbers", "with-strings"])
def test_each_batch_is_stored_losslessly_in_its_narrowest_type(identifiers, tmp_path):
    path = tmp_path / "rows.arrow"
    checksum = write_batches(path, ({"x": np.array(values, float)} | identifiers for values, _ in COLUMNS))
    assert checksum == zlib.crc32(path.read_bytes())
    for batch, (values, expected_type) in zip(read_batches(path), COLUMNS, strict=True):
        assert batch["x"].type == expected_type
        np.testing.assert_array_equal(batch["x"], values)
        assert {key: batch[key] for key in identifiers} == identifiers
