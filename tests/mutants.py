"""Seeded damage to model files and CSV files."""

import contextlib
import copy
import json
import warnings

import manyhot as mh
import numpy as np
from manyhot import _core
from zoo import fit, is_recommender, output

DTYPES = {"U8": np.uint8, "U32": np.uint32, "U64": np.uint64, "F32": np.float32, "F64": np.float64}
ODD_JSON = [None, -1, 0, 3, 10**6, 2**63, 1e300, "", "x", [], [0], [[]], {}, True]


def mutated_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = list(value)[rng.integers(len(value))] if isinstance(value, dict) else rng.integers(len(value))
        value[key] = mutated_json(value[key], rng)
        return value
    return copy.deepcopy(ODD_JSON[rng.integers(len(ODD_JSON))])


def unpacked(data):
    """The arrays of a safetensors file."""
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], DTYPES[entry["dtype"]])
        for name, entry in entries.items()
        if name not in ("__metadata__", "~checksum")
    }


def packed(arrays):
    entries, body = {"__metadata__": {"manyhot_format": "3"}}, b""
    for name, array in (arrays | {"~checksum": np.zeros(8, np.uint8)}).items():
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [len(body), len(body) + array.nbytes]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        body += array.tobytes()
    header = json.dumps(entries).encode()
    data = len(header).to_bytes(8, "little") + header + body[:-8]
    return data + _core.checksum(data).to_bytes(8, "little")


def mutated(data, rng):
    """The same file with one part changed, and its checksum made right again."""
    arrays = unpacked(data)
    name = "model" if rng.random() < 0.4 else list(arrays)[rng.integers(len(arrays))]
    array = arrays[name].copy()
    if name == "model":
        array = np.frombuffer(json.dumps(mutated_json(json.loads(array.tobytes()), rng)).encode(), np.uint8)
    elif name.startswith("member."):
        array = np.frombuffer(mutated(array.tobytes(), rng), np.uint8)
    elif len(array) and rng.random() < 0.7:
        array.view(np.uint8)[rng.integers(array.nbytes, size=3)] = rng.choice([0, 1, 127, 255], 3)
    else:
        array = np.resize(array, rng.integers(2 * len(array) + 2))
    return packed(arrays | {name: array})


def try_model_mutants(make, seeds, path):
    """How many of the mutants were refused on loading. A panic or any unplanned error is raised."""
    fit(make()).save(path)
    data, refused = path.read_bytes(), 0
    path.write_bytes(packed(unpacked(data)))
    mh.load(path)
    for seed in seeds:
        path.write_bytes(mutated(data, np.random.default_rng(seed)))
        try:
            model = mh.load(path)
        except ValueError:
            refused += 1
            continue
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            output(model)
            if is_recommender(model):
                model.recommend()
                model.recommend_for([1, 2])
            if hasattr(model, "partial_fit"):
                fit(model, method="partial_fit")
    return refused


CSV = b"site,app,price,click\n" + b"".join(b"s%d,%d,%d.5,%d\n" % (n % 3, n, n, n % 2) for n in range(8))
ODD_TEXT = [bytes([byte]) for byte in b',;\t|"\n\r .-e0\0\xff'] + [b"", b"NA", b"inf", b"9" * 30, CSV[:21]]


def try_csv_mutants(seeds, path):
    """How many were refused. The others must give finite predictions, the same as their table's."""
    refused = 0
    for rng in map(np.random.default_rng, seeds):
        text = bytearray(CSV)
        for place in rng.integers(len(text), size=rng.integers(1, 5)):
            text[place : place + rng.integers(3)] = ODD_TEXT[rng.integers(len(ODD_TEXT))]
        path.write_bytes(text)
        with warnings.catch_warnings(action="ignore"):
            try:
                model = mh.FTRL(bits=8, l1=0).fit(path, "click")
            except ValueError:
                refused += 1
                continue
            scores = model.predict_proba(path)
            assert np.isfinite(scores).all(), text
            assert (scores == model.predict_proba(mh.read(path))).all(), text
    return refused
