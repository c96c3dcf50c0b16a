"""Making folders of results, and reading their reports back."""

import base64
import csv
import json
import re

import numpy as np

from bigpca.cli import commands


def bigpca(*args):
    commands.main([*map(str, args), "--memory", "16GB", "--quiet"], standalone_mode=False)


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def fitted_table(folder, names, features, values, *options):
    rows = [["name", *features], *([name, *row] for name, row in zip(names, values.tolist(), strict=True))]
    bigpca("fit", write_csv(folder / "table.csv", rows), "-o", folder / "out", *options)
    return folder / "out"


def text_of(folder):
    """The report without its scripts."""
    return (folder / "report.html").read_text("utf-8").partition("<script")[0]


def data_of(folder):
    return json.loads(re.search(r'id="data">(.*?)</script>', (folder / "report.html").read_text("utf-8"))[1])


def unpack(text, dtype="<f8"):
    return np.frombuffer(base64.b64decode(text), dtype)


def groups_of(folder):
    """The group of each sample that the report draws."""
    colouring = data_of(folder)["scores"]["colouring"]
    names = {group["code"]: group["name"] for group in colouring["groups"]}
    return [names[code] for code in unpack(colouring["codes"], "u1")]
