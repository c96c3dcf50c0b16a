"""The fast paths for VCF and BCF give what htslib gives: the same calls, labels, notes and errors."""

import gzip
import random
import struct
import zlib

import numpy as np
import pytest

import bigpca
from bigpca.genetics.formats import vcf, vcf_parsers
from bigpca.io import splitting
from tests.genetics.making import tool, values, write_records
from tests.samples import shared

TYPES = {"GT": "String", "AD": "Integer", "DP": "Integer", "PL": "Integer", "DS": "Float", "PGT": "String"}
VALUES = {
    "AD": ["10,0", "3,4", ".", ".,."],
    "DP": ["0", "0", "7", "105", "."],
    "PL": ["0,30,255", "-1,.,99999999999", "."],
    "DS": ["0", "1.25", "-1e-05", "2.,3E+2", "."],
    "PGT": ["0|1", "a,b", "."],
}
ALTS = ["A"] * 6 + ["ACGT" * 8, "ACGT" * 20, "<DEL>", "*", ".", "A,<NON_REF>", "<*>", "<X>", "A,T", "A,T,<*>"]
INFOS = [".", "AC=3;AF=0.1;DB", "AC=x;;NOTE=é b=c;", "GERP++=1"]


def make_vcf(rng, samples, records, share_declared=0.8):
    """Text of which the fast path lists every line."""
    declared = [key for key in TYPES if rng.random() < share_declared]
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=1>", '##INFO=<ID=END,Number=1,Type=Integer,Description="">']
    lines.append('##INFO=<ID=AC,Number=A,Type=Integer,Description="">')
    for key in declared:
        lines.append(f'##FORMAT=<ID={key},Number={1 if key in ("GT", "DP") else "."},Type={TYPES[key]},Description="">')
    lines.append("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t" + "\t".join(f"s{i}" for i in range(samples)))
    for j in range(records):
        alt, keys = rng.choice(ALTS), rng.sample(list(VALUES), rng.choice([0, 0, 1, 3, 5]))
        alleles = "000." + "".join(map(str, range(alt.count(",") + 2)))
        ploidies = rng.choice([[2], [2], [1], [1, 2], [2, 3] if "A,T" in alt else [2]])
        calls = []
        for _ in range(samples):
            call = rng.choice("/|").join(rng.choices(alleles, k=rng.choice(ploidies)))
            given = keys[: rng.choice([0, 1, 5, 5, 5])]
            calls.append(":".join([call, *(rng.choice(VALUES[key]) for key in given)]))
        site = [rng.choice(["1", "1", "chrX", "HLA-A*01:01"]), str(j * 1000), rng.choice([".", f"rs{j}", "x;" * 30])]
        site += [rng.choice(["G", "GT" * 40]), alt, rng.choice([".", "29.5"]), rng.choice([".", "PASS", "q10;s50"])]
        lines.append("\t".join([*site, rng.choice(INFOS), ":".join(["GT", *keys]), *calls]))
    newline = rng.choice(["\n", "\r\n"])
    return (newline.join(lines) + newline).encode()


def bgzip(text, size):
    blocks = []
    for part in [text[at : at + size] for at in range(0, len(text), size)]:
        data = zlib.compress(part, 1, -15)
        trailer = struct.pack("<II", zlib.crc32(part), len(part))
        blocks.append(splitting.BGZF_END[:16] + struct.pack("<H", len(data) + 25) + data + trailer)
    return b"".join(blocks) + splitting.BGZF_END


def store(rng, text):
    return rng.choice([text, gzip.compress(text, 1), bgzip(text, 97), bgzip(text, 5000)])


def outcome(path):
    try:
        source = bigpca.open(path)
    except bigpca.InputError as error:
        return str(error)
    labels = [(name, column.dtype, column.tolist()) for name, column in source.features.columns.items()]
    return np.nan_to_num(values(source), nan=-1).tolist(), labels, source.traits.notes


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Assert that both paths read a file alike, with pieces and steps small enough to cut lines anywhere."""

    def run(rng, stored, name="g.vcf.gz"):
        path = tmp_path / name
        path.write_bytes(stored)
        monkeypatch.setattr(vcf, "_SMALL_FILE", len(stored))
        expected = outcome(path)
        monkeypatch.setattr(vcf, "_SMALL_FILE", 0)
        monkeypatch.setattr(vcf_parsers, "_PIECE_BYTES", rng.choice([150, 1000, 100_000]))
        monkeypatch.setattr(splitting, "_STEP", rng.choice([64, 4096]))
        monkeypatch.setattr(splitting, "_STEP_BEYOND", rng.choice([7, 4096]))
        assert outcome(path) == expected
        return expected

    return run


@pytest.mark.parametrize("seed", range(30))
def test_usual_lines_are_read_as_htslib_reads_them_and_without_it(compare, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.delattr(vcf._TextDecoder, "_append_lines")
    text = make_vcf(rng, rng.choice([1, 2, 7, 70]), 30)
    stored = bgzip(text.rstrip(), 300) if seed % 5 == 0 else store(rng, text)
    assert not isinstance(compare(rng, stored), str)


@pytest.mark.parametrize("seed", range(10))
def test_edited_lines_give_the_result_or_error_of_htslib(compare, seed):
    rng = random.Random(seed)
    edits = [*'\t\t\n\r\0 :;,./|=-+<>"#0129eé', "", "", "", "\n\n", "00", "END=99999;", "GT", ":DP", "/1", "<*>"]
    for _ in range(25):
        text = make_vcf(rng, rng.choice([1, 3, 40]), 6)
        body = text.index(b"\n", text.index(b"#CHROM")) + 1
        at = rng.randrange(body, len(text))
        if rng.random() < 0.5:  # Among the fixed columns.
            at = text.rindex(b"\n", 0, at) + 1 + rng.randrange(50)
        compare(rng, store(rng, text[:at] + rng.choice(edits).encode() + text[at + rng.randrange(2) :]))


def test_reference_blocks_amid_other_records_are_left_out(compare):
    rng = random.Random(0)
    text = make_vcf(rng, 3, 60).replace(INFOS[1].encode(), b"END=999999")
    assert "reference block" in str(compare(rng, bgzip(text, 300))[2])


@pytest.mark.parametrize("seed", range(4))
def test_damaged_compression_gives_the_error_of_htslib(compare, seed):
    rng = random.Random(seed)
    text = make_vcf(rng, 20, 30)
    for stored in (bgzip(text, 900), gzip.compress(text)):
        at = rng.randrange(len(stored) // 2, len(stored) - 30)
        compare(rng, stored[:at] + bytes([stored[at] ^ 4]) + stored[at + 1 :])
        assert "damaged" in compare(rng, stored[:at] + stored[-28:])
    stored = bytearray(bgzip(text, 900))
    stored[-36] ^= 1  # The checksum of the last block with text.
    assert "damaged" in compare(rng, bytes(stored))


@pytest.mark.parametrize("name", ["1kg_phase3_chr21_start", "mixed_ploidy", "sample"])
def test_public_files_are_read_as_htslib_reads_them(compare, name):
    compare(random.Random(5), shared(f"vcf_misc/{name}.vcf.gz").read_bytes())


def make_bcf(folder, rng, samples):
    """The inflated contents of a BCF with some reference blocks, as bcftools writes it."""
    lines = [f"##contig=<ID={name}>" for name in ("chrX", "HLA-A*01:01")]
    lines += [f'##FILTER=<ID={name},Description="">' for name in ("q10", "s50")]
    text = make_vcf(rng, samples, 40, 1).replace(b"##contig", "\n".join([*lines, "##contig"]).encode())
    for info, declared in zip(INFOS[1:], [b"END=999999", b"AC=3", b"."], strict=True):
        text = text.replace(info.encode(), declared)
    (folder / "all.vcf").write_bytes(text)
    tool("bcftools", "view", folder / "all.vcf", "-Ob", "-o", folder / "all.bcf")
    return gzip.decompress((folder / "all.bcf").read_bytes())


@pytest.mark.parametrize("seed", range(10))
def test_a_bcf_is_read_as_htslib_reads_it_and_without_it(compare, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    stored = bgzip(make_bcf(tmp_path, rng, rng.choice([1, 2, 7, 70])), rng.choice([5, 97, 5000]))
    expected = compare(rng, stored, "g.bcf")
    monkeypatch.delattr(vcf._Decoder, "batches")
    assert not isinstance(expected, str)
    assert outcome(tmp_path / "g.bcf") == expected


def test_a_bcf_that_is_cut_or_has_a_call_of_a_third_allele_gives_the_error_of_htslib(compare, tmp_path):
    rng = random.Random(0)
    contents = make_bcf(tmp_path, rng, 7)
    for cut in (1, 9, 30):
        assert "damaged" in compare(rng, bgzip(contents[:-cut], 300), "g.bcf")
    stored = bytearray(bgzip(contents, 900))
    stored[-36] ^= 1
    assert "damaged" in compare(rng, bytes(stored), "g.bcf")
    for call in ("0/2", "0/1/1"):
        text = write_records(tmp_path / "bad.vcf", [("A", ["0/0", "0/1"]), ("A", ["0/0", call])])
        tool("bcftools", "view", text, "-Ob", "-o", tmp_path / "bad.bcf")
        assert f"call {call}" in compare(rng, (tmp_path / "bad.bcf").read_bytes(), "g.bcf")
