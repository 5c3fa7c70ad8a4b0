"""Writing a study directory from a model's cases."""

import hashlib
import os
import random
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image

from studystats.common.documents import to_json, to_jsonable
from studystats.common.errors import InputError
from studystats.common.files import StrPath, check_output, is_file, write_file
from studystats.common.html.pictures import Picture, encode_picture
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import to_csv, write_table
from studystats.study.cases import (
    HEAD_FORMAT,
    MAX_CASES,
    Case,
    HeadDocument,
    Material,
    build_case_row,
    check_heads,
)
from studystats.study.database import open_database
from studystats.study.directory import (
    CASE_FILES,
    SETTINGS_FILE,
    STUDY_DIRECTORY,
    Study,
    read_study,
)
from studystats.study.making.case_lists import KEY_COLUMNS, apply_case_lists, read_case_list
from studystats.study.making.selection import (
    Candidate,
    CandidateGroup,
    describe_confounds,
    group_candidates,
    select_cases,
)
from studystats.study.making.settings_file import StudyTexts, render_settings
from studystats.study.protocol import StudyProtocol
from studystats.study.settings import DIAGNOSIS, ESTIMATE, QUANTITY, Model
from studystats.study.tasks.contact_sheet import write_contact_sheet

# In pixels of the longer side. Below it, fine structures such as a pleural line are lost.
MIN_READABLE_SIDE = 512
# Identifies the key that was written with a study, and so may be replaced with it.
KEY_DIGEST_FILE = "key.sha256"


# The numbers of cases, and of mispredicted ones among them.
_PRESETS = {
    (DIAGNOSIS, "default"): (36, 12),
    (DIAGNOSIS, "paper"): (6, 2),
    (ESTIMATE, "default"): (24, 12),
    (ESTIMATE, "paper"): (4, 2),
    (QUANTITY, "default"): (24, 8),
}


@dataclass(frozen=True)
class StudyOptions:
    """The options of `write_study`.

    Attributes:
        preset: "default", or "paper" for the paper's numbers of cases and its advice without a risk.
        count: The number of cases; by default the preset's.
        incorrect: The number of mispredicted cases; by default the preset's fraction.
        seed: The random seed of the selection and of the allocation.
        key: A table to write, outside the study, that maps the pseudonyms to the sources.
        force: Whether to replace an earlier study that has no responses, and its own key.
        include: The sources or patients to use, or a file that lists them. Unless `count` or `incorrect` asks
            for a selection among them, each gives one case.
        exclude: The sources or patients never to use, or a file that lists them, or an earlier study's key.
        labels: The label to display for each feature or finding, by name.
        units: The unit to display after each feature's numbers, by name.
    """

    preset: str = "default"
    count: int | None = None
    incorrect: int | None = None
    seed: int = 0
    key: StrPath | None = None
    force: bool = False
    include: StrPath | Sequence[str] = ()
    exclude: StrPath | Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)


DEFAULT_OPTIONS = StudyOptions()


def check_study_output(out: StrPath, options: StudyOptions) -> None:
    """Raise `InputError` if `options` are out of range, or writing `out` or the key would destroy a file."""
    if options.count is not None and not 2 <= options.count <= MAX_CASES:
        raise InputError(f"--count must be from 2 to {MAX_CASES:,}.")
    if options.key is not None and Path(options.key).resolve().is_relative_to(Path(out).resolve()):
        raise InputError("The key reverses the pseudonyms. Give --key a file outside the study directory.")
    check_output(options.key, force=options.force, signature=",".join(KEY_COLUMNS).encode())
    if options.key is not None and is_file(options.key) and (content := Path(options.key).read_bytes()):
        digest_path = Path(out, KEY_DIGEST_FILE)
        if not is_file(digest_path) or digest_path.read_bytes() != _hash_key(out, options.key, content):
            raise InputError(
                f"{options.key} may be another study's key, since {out} has no record of writing it. "
                "Give --key another file, or delete that one if no study needs it."
            )
    _list_obsolete_files(Path(out), options.force)


def _hash_key(out: StrPath, key: StrPath, content: bytes) -> bytes:
    """Hash the `content` of `key` with both paths, since a copy of the study `out` has the same content."""
    paths = [os.fsencode(Path(path).resolve()) for path in (out, key)]
    return hashlib.sha256(b"\0".join([*paths, content])).hexdigest().encode()


def _list_obsolete_files(out: Path, force: bool) -> list[str]:
    with open_database(out, create=False) as database:
        if database.list_assignments():
            raise InputError(f"{out} has responses, so it is never replaced. Choose another directory.")
    return STUDY_DIRECTORY.list_replaceable_files(out, force=force)


def write_study(
    out: StrPath,
    model: Model,
    candidates: Sequence[Candidate],
    describe: Callable[[list[int]], Iterable[Material]],
    *,
    simulated: bool,
    options: StudyOptions = DEFAULT_OPTIONS,
    texts: StudyTexts | None = None,
    progress: Progress = SILENT,
) -> Study:
    """Select cases, and write them to a study directory, completely or not at all.

    Args:
        out: The directory to write.
        model: What participants and the analysis need to know of the model.
        candidates: The cases to select from. They give `model.advice_accuracy`, if that is None.
        describe: Takes the indices of the selected candidates, and yields their material in that order.
        simulated: Whether no case or example is a real patient's, so that sharing needs no approval.
        options: The numbers of cases, the seed and the other options.
        texts: The wording of study.toml. With it, a name such as "heart_rate" is labelled "Heart rate".
        progress: Receives warnings of confounded advice and small images. The contact sheet has them too.
    """
    out = Path(out)
    task = DIAGNOSIS if model.diagnoses else QUANTITY if model.range else ESTIMATE
    if (task, options.preset) not in _PRESETS:
        raise InputError(f"There is no preset '{options.preset}' for the task {task}. Choose default.")
    preset = _PRESETS[task, options.preset]
    check_study_output(out, options)
    groups = group_candidates(candidates, model.tolerance)
    indices = _select_indices(candidates, groups, options, preset, progress)
    if model.advice_accuracy is None:
        model = replace(model, advice_accuracy=sum(group.correct for group in groups) / len(groups))
    warnings = [*describe_confounds([groups[index] for index in indices], groups)]
    selected = {f"C{number:02}": candidates[index] for number, index in enumerate(indices, 1)}
    cases = (
        Case(name, candidate.advice, candidate.truth, material)
        for (name, candidate), material in zip(selected.items(), describe(indices), strict=True)
    )
    key_rows = [(name, candidate.source, candidate.patient) for name, candidate in selected.items()]
    key_content = to_csv(KEY_COLUMNS, key_rows).encode()
    is_paper = options.preset == "paper"
    with STUDY_DIRECTORY.stage_directory(
        out, lambda: _list_obsolete_files(out, options.force)
    ) as staging_directory:
        rows = _write_cases(staging_directory, cases, model)
        warnings += _describe_small_images(staging_directory, [row.get("image") for row in rows])
        eligibility = [f"Eligible: {' and '.join(texts.eligibility)}."] if texts and texts.eligibility else []
        note = " ".join([model.researcher_note, *eligibility, *warnings]).strip()
        settings = render_settings(
            task,
            _list_columns(rows),
            min(preset[0], len(selected)) if is_paper else len(selected),
            texts,
            options.labels,
            options.units,
            model=replace(model, researcher_note=note),
            simulated=simulated,
            seed=options.seed,
            is_paper=is_paper,
        )
        write_file(staging_directory / SETTINGS_FILE, settings)
        study = read_study(staging_directory)
        check_heads(study.cases.values(), model.diagnoses, out)
        write_contact_sheet(StudyProtocol(study).task)
        if options.key is not None:
            # Describing the cases takes time, in which another command may have written the key.
            check_study_output(out, options)
            write_file(staging_directory / KEY_DIGEST_FILE, _hash_key(out, options.key, key_content))
    if options.key is not None:
        write_file(options.key, key_content, private=True)
    for warning in warnings:
        progress.log_message(warning)
    return read_study(out)


def _select_indices(
    candidates: Sequence[Candidate],
    groups: Sequence[CandidateGroup],
    options: StudyOptions,
    preset: tuple[int, int],
    progress: Progress,
) -> list[int]:
    """Return the indices of the `candidates` that `options` select, with the counts `preset` by default."""

    def list_names(names: StrPath | Sequence[str], *, by_patient: bool) -> Sequence[str]:
        return read_case_list(names, by_patient=by_patient) if isinstance(names, str | os.PathLike) else names

    include = list_names(options.include or (), by_patient=False)
    matches = apply_case_lists(
        candidates, include, list_names(options.exclude or (), by_patient=True), progress
    )
    if include and options.count is None and options.incorrect is None:
        rng = random.Random(options.seed)
        indices = sorted({rng.choice(indices) for indices in matches})
        if not 2 <= len(indices) <= MAX_CASES:
            raise InputError(
                f"--include lists {len(indices):,} cases, and a study takes 2 to {MAX_CASES}. To select "
                "among many, give --count."
            )
        return rng.sample(indices, len(indices))
    pool = sorted({index for indices in matches for index in indices})
    selected = select_cases(
        [candidates[index] for index in pool],
        [groups[index] for index in pool],
        options.count,
        options.incorrect,
        defaults=preset,
        seed=options.seed,
    )
    return [pool[index] for index in selected]


def _describe_small_images(directory: Path, names: Sequence[object]) -> list[str]:
    """Return a warning if any of the images `names` in `directory` is below `MIN_READABLE_SIDE`."""
    sides = []
    for name in filter(None, names):
        with Image.open(directory / str(name)) as image:
            sides.append(max(image.size))
    small_sides = [side for side in sides if side < MIN_READABLE_SIDE]
    if not small_sides:
        return []
    return [
        f"{len(small_sides)} of the {len(sides)} images are too small to read reliably: down to "
        f"{min(small_sides)} pixels a side, where readers need {MIN_READABLE_SIDE} or more. "
        "Use the originals."
    ]


def _list_columns(rows: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _write_cases(directory: Path, cases: Iterable[Case], model: Model) -> list[dict[str, object]]:
    """Write `cases` and their files to `directory`, and return the table's rows."""
    heads: dict[str, str] = {}
    (directory / "pictures").mkdir()

    def store_picture(picture: Picture) -> str:
        name = f"pictures/{secrets.token_hex(8)}.png"
        (directory / name).write_bytes(encode_picture(picture))
        return name

    def store_head(material: Material) -> str:
        layers = to_jsonable(material.head)
        document = HeadDocument(
            format=HEAD_FORMAT, findings=[*material.findings], diagnoses=[*model.diagnoses], layers=layers
        )
        text = to_json(document | {"decision_weights": material.decision_weights}, indent=None)
        if text not in heads:
            heads[text] = f"heads/{secrets.token_hex(8)}.json"
            write_file(directory / heads[text], text)
        return heads[text]

    rows = [build_case_row(case, store_picture, store_head) for case in cases]
    columns = _list_columns(rows)
    write_table(directory / CASE_FILES[0], columns, ([row.get(column) for column in columns] for row in rows))
    return rows
