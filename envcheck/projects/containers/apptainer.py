"""Follow a definition file of Apptainer or Singularity: its header, `%files`, `%post` and `%environment`."""

import os
import re

from msgspec import Struct

from envcheck.catalog.matrices import Matrices
from envcheck.model.choice import Choice
from envcheck.model.container import BaseImage
from envcheck.model.errors import InputError
from envcheck.model.snapshot import Snapshot
from envcheck.projects.containers.dockerfile import MAX_CHARACTERS
from envcheck.projects.containers.expansion import UNKNOWN, hide_secret_value
from envcheck.projects.containers.files import guess_context, join_path
from envcheck.projects.containers.final_image import make_snapshot
from envcheck.projects.containers.shell import Shell
from envcheck.projects.containers.source import Source, make_source
from envcheck.projects.containers.stage import Recipe, Stage, start_stage
from envcheck.projects.readers import ProjectFile

_STAGE_START = re.compile(r"(?im)^(?=[ \t]*bootstrap[ \t]*:)")
_SECTION_START = re.compile(r"(?m)^(?=[ \t]*%[a-z]+)")
_HEADER = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*:[ \t]*([^#\n]*)")
_PLACEHOLDER = re.compile(r"\{\{[ \t]*(\w+)[ \t]*\}\}")
_DEFAULT = re.compile(r"(?m)^[ \t]*(\w+)=(.*)")
_REGISTRY_AGENTS = ("docker", "docker-daemon")


class _Section(Struct, frozen=True):
    words: list[str]  # of its first line, such as ["%files", "from", "build"]
    body: Source


def read_snapshots(
    file: ProjectFile, target: Snapshot, python: str | None, matrices: Matrices, choice: Choice
) -> dict[str, Snapshot]:
    """Follow every stage, and return the snapshot of the last one under an empty name."""
    if len(file.text) > MAX_CHARACTERS:
        raise InputError(f"{file.path}: longer than the limit of {MAX_CHARACTERS} characters for a definition")
    recipe = Recipe(file.path, target, python, matrices)
    preamble, *texts = _STAGE_START.split(file.text)
    if not texts:
        raise InputError(f"{file.path}: this definition has no `Bootstrap:` line")
    line = preamble.count("\n") + 1
    stages: dict[str, Stage] = {}
    for text in texts:
        name, stage = _follow_stage(make_source(_fill_arguments(text, choice), file.path, line), stages, recipe)
        stages[name] = stage
        line += text.count("\n")
    return {"": make_snapshot(stage, "apptainer")}


def _fill_arguments(text: str, choice: Choice) -> str:
    """Replace each `{{ NAME }}` by the value of --build-arg, or else by its default in `%arguments`."""
    values: dict[str, str] = {}
    for part in _SECTION_START.split(text):
        if part.split()[:1] == ["%arguments"]:
            values |= {name: value.strip().strip("\"'")[:1000] for name, value in _DEFAULT.findall(part)}
    values |= {name: " ".join(value.split()) for name, value in choice.build_args}
    return _PLACEHOLDER.sub(lambda found: hide_secret_value(found[1], values.get(found[1], UNKNOWN)), text)


def _follow_stage(source: Source, earlier: dict[str, Stage], recipe: Recipe) -> tuple[str, Stage]:
    """Return the name of a stage and its image. The sections act in a fixed order, wherever they stand."""
    header, *texts = _SECTION_START.split(source.text)
    fields = {found[1].lower(): found for found in _HEADER.finditer(header)}
    values = {name: found[2].strip() for name, found in fields.items()}
    reference = values.get("from", "").removeprefix("docker://")
    if values["bootstrap"].lower() not in _REGISTRY_AGENTS:
        reference = f"{values['bootstrap']}://{reference}"
    where = source.locate(fields["from"].start(1) if "from" in fields else 0)
    stage = start_stage(recipe, BaseImage(reference, where, written=values.get("from", "")))

    sections = []
    line = source.line + header.count("\n")
    for text in texts:
        first_line, _, body = text.partition("\n")
        sections.append(_Section(first_line.split(), make_source(body, source.file, line + 1)))
        line += text.count("\n")
    for name in ("%files", "%post", "%environment"):
        for section in sections:
            if section.words[0] == name:
                _follow_section(section, stage, earlier)
    return values.get("stage", ""), stage


def _follow_section(section: _Section, stage: Stage, earlier: dict[str, Stage]) -> None:
    stage.recipe.count_step()
    if section.words[0] == "%files":
        _copy_files(section, stage, earlier)
        return
    shell = Shell(stage, stage.variables, "/")
    shell.run_source(section.body)
    if section.words[0] == "%environment":
        stage.variables |= shell.variables


def _copy_files(section: _Section, stage: Stage, earlier: dict[str, Stage]) -> None:
    """Follow `%files`, which copies from an earlier stage or from the project. Absolute host paths are left out."""
    lines = [line.replace("\0", "").partition("#")[0].split() for line in section.body.text.split("\n")]
    pairs = [(words[0], join_path("/", words[-1])) for words in lines if words]
    other = earlier.get(section.words[-1]) if "from" in section.words else None
    context = guess_context(section.body.file, [source for source, _ in pairs])
    for source, destination in pairs:
        stage.recipe.count_step()
        if other:
            stage.copy_from(other, join_path("/", source), destination)
        elif not os.path.isabs(source):
            stage.files.copy_from_context(context, source, destination)
