"""The manual says what the product does."""

import re
import shlex

import click
import pytest

from envcheck import cli
from envcheck.check.values import KEYS
from tests.support.commands import ROOT, envcheck

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SESSIONS = [
    example.split("\n", 1)
    for block in re.findall(r"```console\n(.*?)```", README, re.DOTALL)
    for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
]


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_the_readmes_examples_print_what_it_shows(command, shown):
    done = envcheck(*shlex.split(command)[1:], cwd=ROOT, environ={"PYTHONIOENCODING": "utf-8"})
    assert done.returncode in (0, 1), done.stderr
    assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), done.stdout, re.DOTALL), done.stdout


def test_the_readmes_python_example_runs(tmp_path, monkeypatch):
    import envcheck as api

    (source,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(api.CheckFailed, match=r"driver-missing|no-visible-gpu"):
        exec(source)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text = page.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for name, words in re.findall(rf"\benvcheck ({'|'.join(cli.COMMANDS)})\b([^`\n|#;&]*)", text):
        command = cli.envcheck.get_command(click.Context(cli.envcheck), name)
        known = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"(?<= )--[a-z-]+", words.split(" -- ")[0])) <= known | {"--help"}, words


def test_every_page_and_every_key_is_listed():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README] == []
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert [key for key in KEYS if not re.search(rf"^\| `\[?{key}\b", manual, re.MULTILINE)] == []
