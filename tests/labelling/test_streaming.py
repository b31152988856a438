"""Scoring standard input gives what scoring the file gives, however the stream is divided."""

import fcntl
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tanbench.library import streaming
from tanbench.library.scoring import score_traffic


@pytest.mark.parametrize("form", ["log", "csv", "json"])
def test_stream_in_pieces_equals_the_file(network, monkeypatch, form):
    network.label()
    path = network.log_directory / "conn.log"
    frame = pd.read_csv(path, sep="\t", skiprows=1, names=path.read_text().split("\n")[0].split("\t")[1:])
    if form != "log":
        path.write_text(
            frame.to_csv(index=False) if form == "csv" else frame.to_json(orient="records", lines=True)
        )
    read = os.read
    monkeypatch.setattr(streaming, "_PIECE_BYTES", 9000)
    with path.open("rb") as file:
        monkeypatch.setattr(sys, "stdin", file)
        monkeypatch.setattr(os, "read", lambda descriptor, size: read(descriptor, min(size, 9001)))
        streamed = network.results.score("my-labels", "zeek", "-")
    pd.testing.assert_frame_equal(streamed.drop(columns="file"), network.score().drop(columns="file"))


def test_stream_may_have_descriptor_above_limit_of_select(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    (path := tmp_path / "log").write_bytes(b"a\nb")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    try:
        with path.open("rb") as file, os.fdopen(fcntl.fcntl(file, fcntl.F_DUPFD, 1024), "rb") as source:
            assert b"".join(streaming._iterate_pieces(source.fileno())) == b"a\nb"
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_rows_are_scored_before_the_stream_ends(network, monkeypatch):
    network.label()
    lines = (network.log_directory / "conn.log").read_bytes().splitlines(keepends=True)
    reader, writer = os.pipe()
    with (
        os.fdopen(reader, "rb") as source,
        ThreadPoolExecutor(1) as executor,
        os.fdopen(writer, "wb", 0) as sink,
    ):
        monkeypatch.setattr(sys, "stdin", source)
        sink.write(b"".join(lines[:6]))

        def read_two_batches():
            with score_traffic(network.results.workspace, "my-labels", "zeek", "-") as scored:
                first = scored.batches.read_next_batch()
                sink.write(b"".join(lines[6:9]))
                return first["row"].to_pylist(), scored.batches.read_next_batch()["row"].to_pylist()

        assert executor.submit(read_two_batches).result(timeout=120) == ([1, 2, 3, 4, 5], [6, 7, 8])
