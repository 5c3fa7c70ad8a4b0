"""However a table is respelt, reordered, recoded and resaved, it gives the same responses or an error."""

import csv
import gzip
import io
import random
import zipfile
from dataclasses import dataclass, field

import numpy as np
import openpyxl
import pytest

from studystats.common.errors import InputError
from studystats.responses.coding import Categories
from studystats.responses.loader import load_responses

SEED_COUNT = 150
LIKERT_LABELS = ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree")
COMMENTS = ("4,5", "1.200", "fine; thanks, really", 'the 13" screen', "a|b\tc", "two\nlines")
CODES = {
    "final": (999, -99, -1, 9999),
    "truth": (999, -9),
    "seconds": (-1, 9999),
    "condition": (-99, 999),
    "trust:faith": (99, -99, -1),
    "about:years": (999, -9),
}


@dataclass
class Variant:
    """A table's `rows`, patterns of the `causes` for which it is refused, and the `options` that settle them.

    `options` is None if the file itself has to be corrected.
    """

    rng: random.Random
    rows: list[dict]
    causes: list[str] = field(default_factory=list)
    options: dict | None = field(default_factory=dict)

    def map_column(self, name, recode):
        for row in self.rows:
            row[name] = recode(row[name]) if row[name] != "" else ""

    def expect_refusal(self, cause, **options):
        self.causes.append(cause)
        self.options = self.options | options if options and self.options is not None else None


def make_rows(rng):
    rows = []
    for participant in range(12):
        traits = {
            "trust:faith": participant % 5 + 1,
            "about:years": rng.randint(1, 35),
            "about:role": rng.choice(["Hebamme für Geburtshilfe", "Ärztin für Gynäkologie"]),
        }
        for case in range(4):
            row = {
                "participant": f"P{participant}",
                "case": f"C{case}",
                "condition": rng.choice(["1.1", "1.10", "-1.1"]),
                "initial": rng.randint(2, 98) + rng.choice([0, 0.5]),
                "advice": case % 2 * 100,
                "final": rng.randint(2, 98),
                "truth": case // 2 * 100,
                "seconds": rng.randint(2000, 40000) / 1000,
                "comment": "",
            }
            rows.append(row | traits)
    for name in CODES:
        is_trait = ":" in name
        for row in rows[-4:] if is_trait else rng.sample(rows, 3):
            row[name] = ""
    return rows


def respell_labels(variant):
    spellings = (str.upper, str.lower, " {} ".format, "{}.".format)
    variant.map_column("about:role", lambda label: variant.rng.choice(spellings)(label))


def respell_estimates(variant):
    words = variant.rng.choice([("low risk", "High risk"), ("no", "yes"), ("negative", "positive")])
    variant.map_column("advice", lambda value: words[value > 0])
    variant.map_column("truth", lambda value: value // 100)


def respell_ratings(variant):
    form = variant.rng.choice(["{label}", "{point} - {label}", "{label} ({point})", "{point}.0"])
    variant.map_column("trust:faith", lambda point: form.format(point=point, label=LIKERT_LABELS[point - 1]))


def add_comments(variant):
    for row in variant.rng.sample(variant.rows, 3):
        row["comment"] = variant.rng.choice(COMMENTS)


def pad_an_id(variant):
    variant.rows[0]["participant"] = "P00"
    variant.expect_refusal("leading zeros")


def recode_missing_values(variant):
    entries = []
    for name, codes in CODES.items():
        code = variant.rng.choice([*codes, "NA", ".", "#N/A"])
        entries += [f"{name}={code}"] if code in codes else []
        for row in variant.rows:
            row[name] = code if row[name] == "" else row[name]
    if entries:
        variant.expect_refusal("missing-value code|is below|is outside", missing=tuple(entries))


def reorder_cells(variant):
    names = variant.rng.sample(list(variant.rows[0]), len(variant.rows[0]))
    variant.rng.shuffle(variant.rows)
    variant.rows = [{name: row[name] for name in names} for row in variant.rows]


def format_header(variant):
    respell = variant.rng.choice([str, str.upper, str.title, lambda name: name.replace(":", ": ")])
    return [respell(name) for name in variant.rows[0]]


def save_text(variant, directory):
    rng, header = variant.rng, format_header(variant)
    separator, mark = rng.choice([",.", ";,", ";.", "\t,", "\t.", "|."])
    rows = [
        [f"{cell:.3f}".replace(".", mark) if name == "seconds" and isinstance(cell, float) else
         str(cell).replace(".", mark) if isinstance(cell, float) else cell for name, cell in row.items()]
        for row in variant.rows
    ]  # fmt: skip
    if separator + mark == "\t,":
        # The conditions have points, so neither the other columns nor the separator resolves "19,835".
        variant.expect_refusal("may be thousands")
    match rng.choice(["plain", "title", "qualtrics", "concatenated"]):
        case "plain":
            rows = [header, *rows]
        case "title":
            rows = [["Advice study"], [], header, *rows]
        case "qualtrics":
            questions = [f"What is the {name}?" for name in header]
            rows = [header, questions, [f'{{"ImportId":"{name}"}}' for name in header], *rows]
        case "concatenated":
            rows = [header, *rows[:20], header, *rows[20:]]
    stream = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_STRINGS])
    csv.writer(
        stream, delimiter=separator, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"])
    ).writerows(rows)
    content = stream.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    path = directory / rng.choice(["table.csv", "table.csv.gz", "table.csv.zip"])
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("table.csv", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def save_with_stray_quotes(variant, directory):
    for row in variant.rows:
        row["comment"] = ""
    variant.rows[5]["comment"], variant.rows[30]["comment"] = '"unsure', 'a screen of 13"'
    lines = [format_header(variant), *(map(str, row.values()) for row in variant.rows)]
    (directory / "table.csv").write_text("\n".join(map(",".join, lines)), encoding="utf-8")
    variant.expect_refusal("quot")
    return directory / "table.csv"


def save_workbook(variant, directory):
    workbook, names, header = openpyxl.Workbook(), list(variant.rows[0]), format_header(variant)
    sheet = workbook.active
    for cells in [header, *(list(row.values()) for row in variant.rows)]:
        sheet.append(cells)
    column = names.index("initial") + 1
    match variant.rng.choice(["plain", "percent", "merged", "hidden", "two sheets", "formula"]):
        case "percent":
            for (cell,) in sheet.iter_rows(min_row=10, min_col=column, max_col=column):
                cell.value, cell.number_format = cell.value / 100, "0.0%"
        case "merged":
            column = names.index("advice") + 1
            for row in range(2, len(variant.rows), 2):
                if sheet.cell(row, column).value == sheet.cell(row + 1, column).value:
                    sheet.merge_cells(start_row=row, end_row=row + 1, start_column=column, end_column=column)
        case "hidden":
            sheet.append(list((variant.rows[0] | {"participant": "pilot"}).values()))
            sheet.row_dimensions[sheet.max_row].hidden = True
            variant.expect_refusal("--hidden-rows", hidden_rows="exclude")
        case "two sheets":
            second_sheet = workbook.create_sheet("Site 2")
            for cells in [header, *sheet.iter_rows(min_row=30, values_only=True)]:
                second_sheet.append(cells)
            sheet.delete_rows(30, len(variant.rows))
            variant.expect_refusal("Site 2")
        case "formula":
            sheet.cell(2, column).value = f"={sheet.cell(2, column).value}"
            variant.expect_refusal("formula")
    workbook.save(directory / "table.xlsx")
    return directory / "table.xlsx"


def read_rows(path, **options):
    """Return the responses in `path` as rows like those of `make_rows`, without the comments."""
    responses, _ = load_responses(path, **options)
    assert (responses.scale.threshold, responses.dropped) == (50, {})

    def decode_column(column):
        if isinstance(column, Categories):
            return [column.levels[code].casefold().rstrip(".") if code >= 0 else "" for code in column.codes]
        return ["" if np.isnan(value) else round(value, 6) for value in column.tolist()]

    traits = {f"about:{name.lower()}": values for name, values in responses.traits.items()}
    traits |= {f"trust:{name.lower()}": values for name, values in responses.trust.items()}
    columns = {
        name: decode_column(values) for name, values in (responses.values | responses.conditions).items()
    }
    columns |= {
        name: [decode_column(values)[row] for row in responses.participant] for name, values in traits.items()
    }
    columns["participant"] = [responses.participants[index] for index in responses.participant]
    columns["case"] = [responses.cases[index] for index in responses.case]
    return sort_rows(dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def sort_rows(rows):
    return sorted(rows, key=lambda row: (row["participant"], row["case"]))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_every_variant_gives_the_clean_responses_or_names_its_cause(seed, tmp_path):
    rng = random.Random(seed)
    variant = Variant(rng, make_rows(rng))
    expected = sort_rows(
        {name: cell for name, cell in row.items() if name != "comment"}
        | {"about:role": row["about:role"].lower()}
        for row in variant.rows
    )
    for transform, probability in {
        respell_labels: 0.5,
        respell_estimates: 0.5,
        respell_ratings: 0.5,
        add_comments: 0.5,
        pad_an_id: 0.05,
        recode_missing_values: 0.6,
        reorder_cells: 0.5,
    }.items():
        if rng.random() < probability:
            transform(variant)
    (save_table,) = rng.choices([save_text, save_workbook, save_with_stray_quotes], [14, 5, 1])
    path = save_table(variant, tmp_path)
    if variant.causes:
        with pytest.raises(InputError, match="|".join(variant.causes)):
            read_rows(path)
    if variant.options is not None:
        assert read_rows(path, **variant.options) == expected
