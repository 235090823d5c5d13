"""The examples in the README and the docs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mixkern.cli import main
from mixkern.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_RUNNABLE_COMMANDS = {"tutorial.md"}  # the other pages' commands take minutes, so they are only parsed


def list_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def list_commands(code):
    commands = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return [command for command in commands if command]


def select_pages(language):
    return [pytest.param(page, id=page.name) for page in PAGES if language in dict(list_code_blocks(page))]


@pytest.mark.parametrize("page", select_pages("python"))
def test_examples_run(page, tmp_path, monkeypatch):
    """Blocks run in order. One whose first line names a file is saved under that name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {}
    for language, code in list_code_blocks(page):
        if filename := re.match(r"# (\S+\.(?:toml|py))\n", code):
            Path(filename[1]).write_text(code)
        elif language == "python":
            exec(code, namespace)
        elif language == "sh" and page.name in PAGES_WITH_RUNNABLE_COMMANDS:
            for program, *arguments in list_commands(code):
                status = main(arguments) if program == "mixkern" else subprocess.call([program, *arguments])
                assert status == 0, arguments


def test_documented_commands_parse():
    commands = [
        command
        for page in PAGES
        for language, code in list_code_blocks(page)
        if language == "sh"
        for command in list_commands(code)
        if command[0] == "mixkern"
    ]
    assert commands
    for _, *arguments in commands:
        app.parse_args(arguments, exit_on_error=False)


def test_readme_links_resolve():
    """The documentation build checks the links and anchors of the other pages."""
    targets = re.findall(r"\]\((?!http)([^)#]+)", PAGES[0].read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []
    assert {f"docs/{page.name}" for page in PAGES[1:]} - set(targets) == {"docs/index.md"}
