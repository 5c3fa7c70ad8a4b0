"""The manual's examples run as written, each page in an empty directory, and its references are current.

Commands run in this process, so that their libraries are imported once. The other journeys start the
installed scripts.
"""

import importlib.util
import inspect
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import urllib.request
from importlib import metadata
from pathlib import Path

import pytest
import tomli_w
from click.testing import CliRunner

import studystats
from scripts import generate_reference

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
COMMANDS = generate_reference.load_commands()
SCRIPT_NAMES = [name for name in COMMANDS if " " not in name]
MAX_WORD_COUNT = 18_000
# These set up or measure the checkout. CI runs the setup; here only their targets are resolved.
CHECKOUT_COMMAND = re.compile(r"make |source \.venv/bin/activate|python -m benchmarks\.")
# tests/cxrjax/data/readers/test_layouts.py runs this script on generated CheXpert files.
TFDS_SCRIPT_START = "import os\nfrom tensorflow_datasets"


def find_code_blocks(name, *languages):
    """Return the language and text of each block of the page `name` in `languages`, or in any."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[name], re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in blocks if not languages or language in languages]


def check_preview(arguments):
    """Start `study-run` with `arguments` on a free port, load its preview, and interrupt it."""
    command = [shutil.which("study-run", path=Path(sys.executable).parent), *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stdout if "Preview" in line).split()[-1]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                assert response.status == 200
        finally:
            server.send_signal(signal.SIGTERM)


def run_shell_line(line, request):
    """Run the command `line`, whose only shell syntax may be quotes and a final `> FILE`."""
    line, _, output_name = line.partition(" > ")
    assert not re.search(r"[|&;<>$*`(]", re.sub(r"'[^']*'", "", line)), line
    name, *arguments = shlex.split(line, comments=True)
    if arguments[:1] == ["serve"]:
        return check_preview(arguments)
    if name == "cxr-train":
        # The fixture has run this training. The command refuses that run unless its settings are the same.
        shutil.copytree(request.getfixturevalue("phantom_run"), arguments[arguments.index("--out") + 1])
    result = CliRunner().invoke(COMMANDS[name], arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.stderr}"
    if output_name:
        Path(output_name).write_text(result.stdout, encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in PAGES if find_code_blocks(name, "sh", "python")])
def test_a_pages_examples_run(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for language, text in find_code_blocks(name, "sh", "python"):
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                if not CHECKOUT_COMMAND.match(line):
                    run_shell_line(line, request)
        elif not text.startswith(TFDS_SCRIPT_START):
            exec(compile(text, name, "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_no_command_is_in_a_block_that_is_not_run(name):
    command_start = re.compile(rf"\s*(\$ )?({'|'.join(SCRIPT_NAMES)}|python3?|pip|import|from \w+ import) ")
    lines = [
        line
        for language, text in find_code_blocks(name)
        if language not in ("sh", "python")
        for line in text.splitlines()
    ]
    assert [line for line in lines if command_start.match(line) and not CHECKOUT_COMMAND.match(line)] == []


@pytest.mark.parametrize("name", PAGES)
def test_the_options_targets_and_files_in_the_text_exist(name):
    options = {
        words: {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        for words, command in COMMANDS.items()
    }
    all_options = set().union(*options.values(), {"--help"})
    for span in re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", PAGES[name], flags=re.DOTALL)):
        command = max((words for words in COMMANDS if span.startswith(words)), key=len, default=None)
        if command or span.startswith("--"):
            assert set(re.findall(r"--[\w-]+", span)) <= options.get(command, all_options) | {"--help"}, span
        assert command != "study-run" or span == command, span
        if re.fullmatch(r"(cxrjax|gdm|studystats|scripts|tests|benchmarks)/[\w./]+", span):
            assert (ROOT / span).exists(), span
    for target in re.findall(r"(?:^|`)make (\w+)(?=`| +#|$| [A-Z]+=)", PAGES[name], re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(encoding="utf-8")
    for module in re.findall(r"python -m (\w+(?:\.\w+)+)", PAGES[name]):
        assert importlib.util.find_spec(module), module


@pytest.mark.parametrize("name", [name for name in PAGES if find_code_blocks(name, "toml")])
def test_a_pages_settings_are_valid(name, tmp_path):
    study_directory = tmp_path / "study"
    studystats.make_example_study("sepsis", study_directory)
    path = study_directory / "study.toml"
    example = tomllib.loads(path.read_text(encoding="utf-8"))
    for _, text in find_code_blocks(name, "toml"):
        if name == "response-tables.md":
            path.write_text(text, encoding="utf-8")
            studystats.read_spec(path)
        else:
            settings = tomllib.loads(text)
            path.write_text(tomli_w.dumps(settings if "format" in settings else example | settings), "utf-8")
            studystats.read_study(study_directory)


def test_the_generated_tables_are_current():
    stale_pages = [name for name, text in PAGES.items() if generate_reference.render_page(text) != text]
    assert stale_pages == [], "run: python scripts/generate_reference.py"


def test_the_starting_spec_explains_every_key(tmp_path):
    (tmp_path / "table.csv").write_text("participant,case,final\n1,A,1\n1,B,0\n")
    text = studystats.starting_spec(tmp_path / "table.csv")
    keys = [key for keys in generate_reference.list_spec_keys().values() for key in keys]
    assert [key for key in keys if not re.search(rf"^(# )?\[?{key}[ .\]]", text, re.MULTILINE)] == []


def test_the_manual_is_within_its_word_limit():
    assert sum(len(text.split()) for text in PAGES.values()) <= MAX_WORD_COUNT


@pytest.mark.parametrize("command", SCRIPT_NAMES)
def test_a_command_is_documented_and_has_help(command, run_command):
    assert command in PAGES["README.md"]
    assert (ROOT / "bin" / command).is_file()
    assert "Example" in CliRunner().invoke(COMMANDS[command], ["--help"]).stdout
    assert metadata.version("cxrjax") in run_command(command, "--version").stdout


def test_links_have_targets():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_the_source_names_only_pages_that_exist():
    for directory in (*generate_reference.PACKAGES, "benchmarks"):
        for path in (ROOT / directory).rglob("*"):
            if path.suffix in (".py", ".toml", ".html", ".md"):
                for page in re.findall(r"\b(?:docs|benchmarks)/[\w-]+\.md", path.read_text(encoding="utf-8")):
                    assert (ROOT / page).exists(), f"{path} names {page}"


@pytest.mark.parametrize("package_name", generate_reference.PACKAGES)
def test_every_public_function_documents_its_parameters(package_name):
    package = importlib.import_module(package_name)
    functions = [value for name in package.__all__ if inspect.isfunction(value := getattr(package, name))]
    undocumented = [
        f"{function.__name__}({parameter})"
        for function in functions
        for parameter in inspect.signature(function).parameters
        if not re.search(rf"\b{parameter}\b", function.__doc__)
    ]
    assert functions
    assert undocumented == []
