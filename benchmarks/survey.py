"""The study server under load, and killed under load: `python -m benchmarks.survey --help`.

It starts its own server on 127.0.0.1, on a made-up X-ray study, whose pages are the heavier of the two.
Participants sign up through the open link, load every page as a browser would, and answer every step.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import sqlite3
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.harness import find_command
from benchmarks.survey_browser import Browser, Traffic, find_ticket
from studystats import Candidate, Material, Model, StudyOptions, collect_responses, write_study

DIAGNOSES = ("normal", "CHF", "pneumonia")
FINDINGS = [f"Finding {number}" for number in range(13)]
TIMEOUT_SECONDS = 900


def make_study(directory: Path, side: int, cases: int) -> None:
    rng = np.random.default_rng(0)
    widths = [len(FINDINGS), 32, 32, 32, len(DIAGNOSES)]
    head = [(rng.normal(size=(a, b)), rng.normal(size=b)) for a, b in itertools.pairwise(widths)]
    shading = np.add.outer(*[np.linspace(0.1, 0.4, side)] * 2)

    def describe_cases(indices: list[int]) -> list[Material]:
        return [
            Material(
                image=shading + rng.normal(0, 0.01, shading.shape),
                findings=dict(zip(FINDINGS, rng.random(len(FINDINGS)), strict=True)),
                head=[*head[:-1], (head[-1][0], 1e4 * (np.array(DIAGNOSES) == candidates[index].advice))],
            )
            for index in indices
        ]

    candidates = [Candidate("", advice, truth) for advice in DIAGNOSES for truth in DIAGNOSES] * cases
    write_study(
        directory,
        Model(DIAGNOSES),
        candidates,
        describe_cases,
        simulated=True,
        options=StudyOptions(count=cases),
    )
    settings = (directory / "study.toml").read_text(encoding="utf-8")
    settings = settings.replace("open_link = false", "open_link = true\nsignups_per_hour = 100000")
    settings = settings.replace(f"per_participant = {cases}", f"per_participant = {min(cases, 6)}")
    (directory / "study.toml").write_text(settings, encoding="utf-8")


@dataclass
class Server:
    directory: Path
    port: int = 0
    open_path: str = ""

    async def start_process(self) -> None:
        command = [find_command("study-run"), "serve", self.directory, "--port", self.port]
        self.process = await asyncio.create_subprocess_exec(
            *map(str, command), stdout=asyncio.subprocess.PIPE
        )
        announced = (await self.process.stdout.readuntil(b"Ctrl-C")).decode()
        port, self.open_path = re.search(r":(\d+)(/join/\w+)", announced).groups()
        self.port = int(port)

    async def kill_process(self) -> None:
        self.process.kill()
        await self.process.wait()


@dataclass
class LoadRecord(Traffic):
    """`acknowledged` has each comment that the server confirmed, with the slider position sent with it.

    `step_seconds` run from a click until the next page has loaded with its picture.
    """

    step_seconds: list[float] = field(default_factory=list)
    acknowledged: dict[str, int] = field(default_factory=dict)
    confirmed_steps: int = 0
    errors: int = 0


async def simulate_participant(
    browser: Browser, path: str, record: LoadRecord, name: str, think: float
) -> None:
    rng = random.Random(name)
    await asyncio.sleep(rng.uniform(0, think))
    page = await browser.open_page(path)
    while ticket := find_ticket(page):
        await asyncio.sleep(think * rng.uniform(0.5, 1.5))
        form = {
            field: rng.randrange(101) if field.startswith("finding") else 1
            for field in re.findall(r'name="(judgement|question-\d+|finding-\d+)"', page)
        }
        comment = f"{name} {rng.random()}"
        form |= {"ticket": ticket, "consent": "yes", "comment": comment}
        start = time.perf_counter()
        path = await browser.submit_form(path, form)
        record.confirmed_steps += 1
        if "finding-0" in form:
            record.acknowledged[comment] = form["finding-0"]
        page = await browser.open_page(path)
        record.step_seconds.append(time.perf_counter() - start)


async def measure_load(directory: Path, participants: int, think: float, kills: int) -> LoadRecord:
    server, record = Server(directory), LoadRecord()
    await server.start_process()

    async def kill_repeatedly() -> None:
        rng = random.Random(0)
        for _ in range(kills):
            target = record.confirmed_steps + rng.randint(participants, 2 * participants)
            while record.confirmed_steps < target and not record.errors:
                await asyncio.sleep(0.001)
            await server.kill_process()
            await server.start_process()

    async def run_client(number: int) -> None:
        """Simulate one participant after another, until all kills are done."""
        for iteration in range(1000):
            with contextlib.closing(Browser(server.port, record)) as browser:
                try:
                    await simulate_participant(
                        browser, server.open_path, record, f"client {number} iteration {iteration}", think
                    )
                except RuntimeError:
                    record.errors += 1
            if killing.done():
                return

    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), asyncio.TaskGroup() as tasks:
            killing = tasks.create_task(kill_repeatedly())
            for number in range(participants):
                tasks.create_task(run_client(number))
    finally:
        with contextlib.suppress(ProcessLookupError):
            await server.kill_process()
    return record


def verify_responses(directory: Path, record: LoadRecord) -> dict[str, object]:
    """Compare the answers acknowledged in `record` with those stored in `directory`, and summarize."""
    responses = collect_responses(directory)
    comment, slider = responses.columns.index("comment"), responses.columns.index(f"user:{FINDINGS[0]}")
    stored = Counter((row[comment], round(100 * float(row[slider]))) for row in responses.rows)
    with contextlib.closing(sqlite3.connect(directory / "responses.sqlite")) as database:
        [(steps,)] = database.execute("SELECT count(*) FROM answers")
        [(integrity,)] = database.execute("PRAGMA integrity_check")
    sent = Counter(record.acknowledged.items())
    percentiles = statistics.quantiles(record.seconds, n=100)
    return {
        "requests": len(record.seconds),
        "errors": record.errors,
        "interrupted_requests": record.interrupted,
        "median_ms": round(1000 * percentiles[49], 1),
        "p95_ms": round(1000 * percentiles[94], 1),
        "max_ms": round(1000 * max(record.seconds), 1),
        "click_to_page_p95_ms": round(1000 * statistics.quantiles(record.step_seconds, n=100)[94], 1),
        "steps_acknowledged": record.confirmed_steps,
        "steps_stored": steps,
        "cases_lost": (sent - stored).total(),
        "cases_doubled": (stored - sent).total(),
        "integrity": integrity,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--participants", type=int, default=200, help="how many at once, up to 400")
    parser.add_argument("--think", type=float, default=2.0, help="mean seconds spent on a page")
    parser.add_argument("--kills", type=int, default=0, help="how often to kill -9 the server")
    parser.add_argument("--side", type=int, default=1024, help="pixels a side of each radiograph")
    parser.add_argument("--cases", type=int, default=36, help="how many the study has; each person sees six")
    options = parser.parse_args()
    if not 1 <= options.participants <= 400:
        parser.error("--participants must be from 1 to 400")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "study"
        make_study(directory, options.side, options.cases)
        record = asyncio.run(measure_load(directory, options.participants, options.think, options.kills))
        print(json.dumps(vars(options) | verify_responses(directory, record), indent=2))


if __name__ == "__main__":
    main()
