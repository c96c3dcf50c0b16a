"""Random harm to bytes, words, arrays, JSON and the members of zip files."""

import io
import json
import re
import struct
import zipfile

import numpy as np

NUMBERS = [0, 1, -1, 2, 7, 255, 2**16, 2 * 10**9, 2**31 - 1, 2**31, 2**32 + 1, 10**15, 2**63 - 1]
MARKS = [bytes([byte]) for byte in b"\0\n\r\t \"'#%,.-+e()[{\\\xff"]
JUNK = [*MARKS, b"", b"nan", b"1e999", b"9" * 5000, "é\x85".encode()]
VALUES = [*NUMBERS, None, True, 0.5, np.nan, np.inf, 10**400, "", "x", [], [0], [[1]], [-1, 10**12], {}, {"step": 1}]
DTYPES = ["?", "i1", "u1", ">i4", "i8", "u8", "f2", "f4", ">f8", "g", "c16", "U3", "S2", "M8[s]", "O", "i4,f4"]


def pick(random, items):
    return items[random.integers(len(items))]


def of_bytes(random, data):
    """One to three changes. Most fall near an end, where headers and directories are."""
    for _ in range(random.integers(1, 4)):
        near = int(random.exponential(pick(random, [15, 100, 400])))
        at = pick(random, [near, len(data) - near, random.integers(len(data) + 1)]) % (len(data) or 1)
        number = struct.pack("<q", pick(random, NUMBERS))[: pick(random, [2, 4, 8])]
        flipped = bytes(byte ^ 1 << int(random.integers(8)) for byte in data[at : at + 1])
        changes = [(flipped, 1), (random.bytes(1), 1), (number, len(number)), (bytes(near), near)]
        changes += [(pick(random, JUNK), pick(random, [0, 1])), (b"", pick(random, [1, 7, len(data)]))]
        new, length = pick(random, changes)
        data = data[:at] + new + data[at + length :]
    return data


def of_text(random, data):
    """One word or number replaced, extended or repeated, or else any harm to the bytes."""
    words = list(re.finditer(rb"[\w.]+", data))
    if random.random() < 0.3:
        return of_bytes(random, data)
    word = pick(random, words[: pick(random, [12, None])])
    junk, number = pick(random, JUNK), b"%d" % pick(random, NUMBERS)
    new = pick(random, [junk, number, number, word[0] + junk + b"5", junk + word[0], word[0] + b" " + word[0]])
    return data[: word.start()] + new + data[word.end() :]


def of_array(random, array):
    """Another shape, type or entry."""
    way = random.integers(4)
    if way == 0:
        flat = array.ravel()
        return pick(random, [flat[:0], flat[1:], flat[:-1], np.tile(flat, 2), array[None], array.T, np.zeros(())])
    if array.dtype.kind not in "iuf" or not array.size:
        return np.array(pick(random, ["csr", "csc", "coo", "dia", "", 3]))
    if way == 1:
        return array.astype(pick(random, DTYPES))
    value = np.array(pick(random, [*NUMBERS, 0.5, np.nan, np.inf]))
    array = array.astype(array.dtype if way == 2 else value.dtype)
    array.flat[pick(random, [0, -1, random.integers(array.size)])] = value.astype(array.dtype)
    return array


def of_json(random, tree):
    """One part, at any depth, replaced or removed."""
    if not (isinstance(tree, dict | list) and tree) or random.random() < 0.1:
        return pick(random, VALUES)
    tree, key = tree.copy(), pick(random, sorted(tree) if isinstance(tree, dict) else range(len(tree)))
    tree[key] = of_json(random, tree[key])
    if random.random() < 0.1:
        del tree[key]
    return tree


def of_npy_header(random, data):
    """A header that claims something else, and is as long as it says."""
    end = data.index(b"\n", 10) + 1
    header = of_text(random, data[10:end])
    return data[:8] + struct.pack("<H", len(header)) + header + data[end:]


def of_members(random, data):
    """A zip file with right checksums, in which one array is absent or changed."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members, method = {name: archive.read(name) for name in archive.namelist()}, archive.filelist[0].compress_type
    name, way = pick(random, sorted(members)), random.random()
    if way < 0.08:
        del members[name]
    elif way < 0.25:
        members[name] = of_npy_header(random, members[name])
    else:
        members[name] = as_npy(of_array(random, np.load(io.BytesIO(members[name]))))
    return as_zip(members, method)


def with_header(data, change):
    """A model or checkpoint whose JSON header has been through `change`."""
    arrays = dict(np.load(io.BytesIO(data)))
    header = change(json.loads(arrays["header"].tobytes()))
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return as_zip({f"{name}.npy": as_npy(array) for name, array in arrays.items()})


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def as_zip(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()
