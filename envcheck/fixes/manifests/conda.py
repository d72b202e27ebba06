"""Edit environment.yml and pixi's manifest.

The builds that the matrices describe are wheels, so a framework that must change moves from conda's list to pip's.
"""

from envcheck.catalog.frameworks import FRAMEWORKS, find_framework
from envcheck.fixes.manifests.editor import Editor, NewPin
from envcheck.fixes.manifests.requirements import write_for_pip, write_requirement
from envcheck.fixes.manifests.toml_tools import quote, rewrite_value, write_value
from envcheck.model.manifest import Declaration

_CONDA_FORMS = ("conda", "conda-value")


def write_for_conda(editor: Editor, pins: list[NewPin]) -> None:
    """Put the pins into environment.yml. Wheels go into its `pip:` list, which is added if there is none."""
    wheels = _edit_conda_packages(editor, pins)
    if not wheels:
        return
    conda_neighbour = editor.find_neighbour("conda")
    if editor.find_neighbour("requirement"):
        write_for_pip(editor, wheels)
        return
    start = conda_neighbour.line.text[: conda_neighbour.start].rstrip("\"'") if conda_neighbour else "  - "
    options = dict.fromkeys(f"--extra-index-url {pin.index}" for pin in wheels if pin.index)
    inner = [f"    {start}{text}" for text in (*options, *(pin.format(pin.specifier) for pin in wheels))]
    lines = [f"{start}pip", f"{start}pip:", *inner]
    if conda_neighbour:
        editor.insert(conda_neighbour.line.location, *lines)
    else:
        editor.append(*lines)


def write_for_pixi(editor: Editor, pins: list[NewPin]) -> None:
    new_entries = []
    for pin in _edit_conda_packages(editor, pins):
        if editor.find_all(pin.name, "requirement"):
            write_requirement(editor, pin, pin.public_specifier)
        index = {"index": quote(pin.index)} if pin.index else {}
        new_entries += write_value(editor, pin, {"version": quote(pin.public_specifier), **index})
    is_pyproject = editor.manifest.path.endswith("pyproject.toml")
    editor.add_to_table("tool.pixi.pypi-dependencies" if is_pyproject else "pypi-dependencies", new_entries)


def _edit_conda_packages(editor: Editor, pins: list[NewPin]) -> list[NewPin]:
    """Change or remove conda's packages, and return the pins that are left for wheels."""
    wheels = []
    for pin in pins:
        declarations = [one for one in editor.manifest.declarations if _is_conda_package_of(one, pin)]
        if find_framework(pin.name) and not pin.is_part_of_build:
            declarations = []  # a range of a framework limits the wheel with which pip replaces conda's package
        if pin.is_part_of_build or not declarations:
            wheels.append(pin)
        for declaration in declarations:
            if pin.is_part_of_build:
                editor.remove(declaration)
            elif declaration.form == "conda":
                editor.replace_part(declaration, declaration.name + pin.public_specifier)
            else:
                editor.replace_part(
                    declaration, rewrite_value(declaration.part, {"version": quote(pin.public_specifier)})
                )
    return wheels


def _is_conda_package_of(declaration: Declaration, pin: NewPin) -> bool:
    """Tell whether conda is asked for this package or, if it is a framework, for one that chooses its build."""
    if declaration.form not in _CONDA_FORMS:
        return False
    name = find_framework(pin.name)
    if name is None:
        return declaration.name == pin.name
    framework = FRAMEWORKS[name]
    own_names = (*framework.conda_switches, f"{framework.conda_name or name}-cuda")
    return find_framework(declaration.name) == name or declaration.name in own_names
