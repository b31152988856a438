from compression import zstd

import pytest

import tanbench
from tanbench.api import InputError
from tanbench.store.exchange import export_files


@pytest.fixture(scope="module")
def plain_bytes(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "export.jsonl"
    original.export(path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def compressed_bytes(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("compressed") / "export.jsonl.zst"
    original.export(path)
    return path.read_bytes()


def merge_bytes(directory, content, file_name="theirs.jsonl.zst"):
    (directory / file_name).write_bytes(content)
    results = tanbench.open(directory / "workspace")
    results.merge(directory / file_name)
    return results


def test_compressed_export_has_same_lines_and_is_reproducible(plain_bytes, compressed_bytes, tmp_path):
    assert zstd.decompress(compressed_bytes) == plain_bytes and len(compressed_bytes) < len(plain_bytes) / 3
    merged = merge_bytes(tmp_path, compressed_bytes)
    for file_name in ("other-name.jsonl.zst", "theirs.jsonl.zst"):
        assert merged.export(tmp_path / file_name) == 18
        assert (tmp_path / file_name).read_bytes() == compressed_bytes


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "truncated"),
        (lambda content: content[:3], "truncated"),
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "corrupt.*checksum"),
        (lambda content: content + b"trailing text", "corrupt"),
        (zstd.decompress, "not Zstandard data"),
        (lambda content: zstd.compress(b"\xff\xfe"), "not UTF-8"),
        (lambda content: zstd.compress(b"x" * (export_files.MAX_LINE + 5)), "line 1: a line may have"),
    ],
)
def test_damaged_compressed_export_is_refused(compressed_bytes, tmp_path, damage, message):
    with pytest.raises(InputError, match=rf"theirs\.jsonl\.zst.*{message}"):
        merge_bytes(tmp_path, damage(compressed_bytes))
    assert not (tmp_path / "workspace").exists()


def test_compressed_export_without_suffix_is_refused_with_hint(compressed_bytes, tmp_path):
    with pytest.raises(InputError, match=r"ends in \.zst"):
        merge_bytes(tmp_path, compressed_bytes, "theirs.jsonl")


def test_size_limit_applies_to_decompressed_bytes(plain_bytes, compressed_bytes, tmp_path, monkeypatch):
    for file_name, content in (("a.jsonl", plain_bytes), ("a.jsonl.zst", compressed_bytes)):
        monkeypatch.setattr(export_files, "MAX_BYTES", len(plain_bytes) - 1)
        with pytest.raises(InputError, match="bytes, uncompressed"):
            merge_bytes(tmp_path, content, file_name)
        monkeypatch.setattr(export_files, "MAX_BYTES", len(plain_bytes))
        assert "".join(export_files.read_lines(tmp_path / file_name)).encode() == plain_bytes


@pytest.mark.parametrize(
    "content", [b"plain text", zstd.compress(b'{"ts": 1, "uid": "a"}'), zstd.compress(b"")]
)
def test_other_compressed_file_is_not_replaced(tmp_path, content):
    (path := tmp_path / "conn.jsonl.zst").write_bytes(content)
    with pytest.raises(InputError, match="is not an export"):
        export_files.write_export([], path)
    assert path.read_bytes() == content


def test_unsupported_compression_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.gz\. Use \.jsonl, or \.jsonl\.zst"):
        export_files.write_export([], tmp_path / "export.jsonl.gz")
    assert not list(tmp_path.iterdir())
