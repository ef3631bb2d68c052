"""The README and docs/ name only commands, settings, metrics and files that exist, and leave none out."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from jobfit.cli.main import COMMANDS, load_app
from jobfit.core.records.request import Trait
from jobfit.settings import Settings

CHECKOUT = Path(__file__).resolve().parents[1]
DOCS = CHECKOUT / "docs"
PACKAGE = CHECKOUT / "daemon/jobfit"
JOBFIT = Path(sys.executable).with_name("jobfit")
README = CHECKOUT / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
WRITTEN_PAGES = [page for page in PAGES if not page.read_text().startswith("<!-- Made by")]

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# At the start of a line or of a pipeline's next command, perhaps under sudo or by its path.
COMMAND = re.compile(r"(?:^|[|&] )(?:sudo (?:-i |-u \w+ )?)?(?:\S*bin/)?jobfit ([^|&<>]*)")
PLACEHOLDER = re.compile(r"[A-Z][A-Z_:.]*|\.\.\.")
PLACEHOLDER_IN_PATH = re.compile(r"[A-Z]{2,}")
# `slurm.conf` and `history.sacct` look like settings.
FILE_SUFFIXES = {"conf", "csv", "html", "json", "lua", "md", "png", "sacct", "toml"}
SOURCE_PATH = re.compile(
    r"(?<![\w/.~-])(?:benchmarks|daemon|lmod|packaging|plugins|proto|rsyslog|scripts|tests)/[\w/.*-]*[\w*]"
)

each_page = pytest.mark.parametrize("page", WRITTEN_PAGES, ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text())


def code_spans(page):
    return [" ".join(span.split()).replace("\\|", "|") for span in re.findall(r"`([^`]+)`", prose(page))]


def blocks(page, *languages):
    return [text for language, text in BLOCK.findall(page.read_text()) if language in languages]


def typed_lines(page):
    """What a reader would type. In a block with prompts, the other lines are output."""
    lines = []
    for block in blocks(page, "", "sh", "console"):
        text = block.replace("\\\n", " ")
        lines += re.findall(r"^\$ (.*)", text, re.MULTILINE) or text.splitlines()
    return lines


def fault_in(arguments, *, is_whole):
    """Why `jobfit ARGUMENTS` would not parse, or None. Prose may name a command or an option by itself."""
    name, *words = shlex.split(re.sub(r"[][]", "", arguments), comments=True)
    if name in ("--help", "--version", "COMMAND"):
        return None
    if name not in COMMANDS:
        return f"no command {name}"
    command = typer.main.get_command(load_app(name))
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        subcommand, *words = words
        if not (command := command.commands.get(subcommand.partition("|")[0])):
            return f"no command {subcommand}"
    if not is_whole and words and any(words[-1] in parameter.opts for parameter in command.params):
        words.pop()
    try:
        return fault_in_parameters(command, words, is_whole=is_whole)
    except typer.TyperException as error:
        return error.format_message()


def fault_in_parameters(command, words, *, is_whole):
    """A placeholder, such as MODE, stands for any value."""
    context = typer.Context(command)
    values, left_over, _order = command.make_parser(context).parse_args(words)
    for parameter in command.params:
        value = values.get(parameter.name)
        if is_whole and parameter.required and not value:
            return f"{parameter.name} is missing"
        if isinstance(value, str) and not PLACEHOLDER.fullmatch(value):
            parameter.process_value(context, value)
    return f"too many arguments: {left_over}" if left_over else None


@pytest.mark.parametrize(
    "arguments",
    ["fits", "store shrink", "status --soon", "status now", "serve --mode loud", "serve --mode", "explain"],
)
def test_a_wrong_command_line_is_noticed(arguments):
    assert fault_in(arguments, is_whole=True)


@each_page
def test_command_lines_parse(page):
    faults = {}
    for texts, is_whole in ((typed_lines(page), True), (code_spans(page), False)):
        for text in texts:
            for arguments in COMMAND.findall(text):
                if fault := fault_in(arguments, is_whole=is_whole):
                    faults[text] = fault
    assert faults == {}


@each_page
def test_settings_exist(page):
    sections = {name: type(section).model_fields for name, section in Settings()}
    unknown = []
    for span in code_spans(page):
        if named := re.match(rf"({'|'.join(sections)})\.([a-z_]+)\b", span):
            section, key = named.groups()
            if key not in sections[section] and key not in FILE_SUFFIXES:
                unknown.append(span)
    assert unknown == []


@each_page
def test_sample_configurations_are_sound(page):
    for block in blocks(page, "toml"):
        tables = tomllib.loads(block)
        if "class" not in tables:  # That is the file of `jobfit profiles define`.
            Settings.model_validate(tables)


@each_page
def test_metrics_exist(page):
    reference = (DOCS / "metrics.md").read_text()
    named = {name for span in code_spans(page) for name in re.findall(r"^jobfit_\w+", span)}
    assert {name for name in named if f"`{name}" not in reference} == set()


@each_page
def test_source_files_and_benchmarks_exist(page):
    text = "\n".join(code_spans(page) + typed_lines(page))
    paths = [PLACEHOLDER_IN_PATH.sub("*", path) for path in SOURCE_PATH.findall(text)]
    paths += [f"benchmarks/{name}.py" for name in re.findall(r"\bbenchmarks\.([a-z_]+)", text)]
    assert [path for path in paths if not any(CHECKOUT.glob(path))] == []


def links(page):
    """Each relative link as its file and its anchor, which may be empty."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(pages):
    return [
        f"{page.name}: {path.name}#{anchor}"
        for page in pages
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_links_resolve():
    assert broken_links([*PAGES, CHECKOUT / "CHANGELOG.md"]) == []


@pytest.mark.parametrize("package", ["jobfit", "jobfit-node"])
def test_links_resolve_in_the_installed_manual(package, tmp_path):
    """It has no source files beside it, so a page must name those and not link to them."""
    subprocess.run([CHECKOUT / "packaging/install-manual", package, tmp_path], check=True)
    pages = list(tmp_path.rglob("*.md"))
    assert "agent.md" in {page.name for page in pages}
    assert broken_links(pages) == []


def test_the_pages_that_other_files_name_exist():
    folders = ("benchmarks", "daemon/jobfit", "lmod", "packaging", "plugins", "proto", "rsyslog", "scripts")
    files = [path for folder in folders for path in (CHECKOUT / folder).rglob("*") if path.is_file()]
    text = b"\n".join(path.read_bytes() for path in files if path.suffix != ".pyc")
    named = {name.decode() for name in re.findall(rb"\bdocs/(\w+\.md)", text)}
    assert named - {page.name for page in PAGES} == set()


def test_the_readme_links_to_every_page():
    assert set(DOCS.glob("*.md")) - {path for path, _anchor in links(README)} == set()


def test_the_results_name_every_benchmark():
    benchmarks = {path.stem for path in CHECKOUT.glob("benchmarks/*.py") if "__main__" in path.read_text()}
    benchmarks.remove("synthetic_dump")  # It only writes the others' input.
    assert benchmarks - set(re.findall(r"\w+", " ".join(code_spans(DOCS / "results.md")))) == set()


def test_the_api_page_names_every_method():
    contract = "".join(path.read_text() for path in CHECKOUT.glob("proto/jobfit/v1/*.proto"))
    named = {span.rpartition(".")[2] for span in code_spans(DOCS / "api.md")}
    assert set(re.findall(r"\brpc (\w+)\(", contract)) - named == set()


def test_the_readme_groups_the_commands_as_the_help_does():
    rows = re.findall(r"^\| ([\w ]+) \| (`.*?`) \|", README.read_text(), re.MULTILINE)
    in_readme = [(group, name) for group, names in rows for name in re.findall(r"`(\w+)`", names)]
    help_text = subprocess.run([JOBFIT, "--help"], capture_output=True, text=True, check=True).stdout
    groups = re.findall(r"^([\w ]+):\n((?:  .*\n)+)", help_text, re.MULTILINE)
    assert in_readme == [
        (group, name) for group, lines in groups for name in re.findall(r"(?m)^  (\w+)", lines)
    ]


def test_the_policy_page_names_every_rule():
    sources = [path.read_text() for path in PACKAGE.rglob("*.py")]
    rules = set(re.findall(r'\bReason\(\s*"(\w+)"', "".join(sources)))
    # Some exemptions take their names from traits.
    exempting = "".join(source for source in sources if "def exemptions(" in source)
    rules |= {Trait[name].value for name in re.findall(r"^ +Trait\.(\w+): ", exempting, re.MULTILINE)}
    assert "interactive" in rules
    assert rules - set(code_spans(DOCS / "policy.md")) == set()


def test_the_layout_names_every_folder():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders - set(code_spans(DOCS / "developing.md")) == set()
