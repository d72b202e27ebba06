"""Say how a project's manifest must change, for a project that is not installed: in words, and line by line."""

import ntpath
from collections.abc import Iterable, Sequence

from envcheck.catalog.nvidia import is_cuda_package, is_library_wheel, is_nvidia_wheel
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.catalog.wording import format_list
from envcheck.fixes.installers import build_lock_command, find_manifest, is_requirement
from envcheck.fixes.manifests import plan_edits
from envcheck.fixes.recipe_edits import list_index_edits, list_install_edits, make_added_install
from envcheck.fixes.requirements import is_part_of
from envcheck.fixes.steps import Install, Step, Uninstall
from envcheck.model.findings import Edit
from envcheck.model.manifest import Manifest
from envcheck.model.packages import Build, parse_requirement_name
from envcheck.rules.context import RuleContext

_TOOLS_WITH_INDEX_OPTIONS = ("pip", "conda")


def describe_pin_edits(steps: Sequence[Step], context: RuleContext) -> str:
    """Describe the steps as edits of the file that people edit, which is never a lock file."""
    manifest = find_manifest(context.packages)
    lines = list_pin_edits(steps, context)
    edits = []
    for step in steps:
        if isinstance(step, Uninstall) and step.declared:
            edits.append(f"remove {', '.join(step.names)}")
        elif isinstance(step, Install):
            edits.append(_describe_new_pins(step, manifest))
    if stale := _find_stale_pins(steps, context):
        names = ["NVIDIA's wheels" if is_cuda_package(name) else name for name in stale]
        edits.append(f"drop or renew the pins of {format_list(dict.fromkeys(names))}")
    if manifest and manifest.lock and not build_lock_command(manifest):
        edits.append(f"make {ntpath.basename(manifest.lock)} from it again")
    elif any("--hash" in line for edit in lines for line in edit.old):
        edits.append("renew the hashes")
    file_name = ntpath.basename(manifest.path if manifest else context.packages.lock) or "the requirements"
    if lines:  # they may be in a recipe, or in a file that the manifest includes
        file_name = format_list(dict.fromkeys(ntpath.basename(line.file) for line in lines))
    return f"in {file_name}, {', then '.join(edits)}"


def list_pin_edits(steps: Sequence[Step], context: RuleContext) -> tuple[Edit, ...]:
    """Return the lines that the steps change in the project's manifest. There are none for what is installed."""
    manifest = find_manifest(context.packages)
    requirements = [text for step in steps if isinstance(step, Install) for text in step.requirements]
    if not all(map(is_requirement, requirements)):
        return ()
    container = context.snapshot.container
    if manifest is None:
        return (list_install_edits(steps, container) or make_added_install(steps, container)) if container else ()
    in_manifest = plan_edits(steps, _find_stale_pins(steps, context), manifest, context.packages)
    if container is None:
        return in_manifest
    if own_lines := list_install_edits(steps, container):
        return own_lines + in_manifest if _would_undo(manifest, requirements) else own_lines
    declared = {declaration.name for declaration in manifest.declarations}
    if container.base.frameworks and declared.isdisjoint(map(parse_requirement_name, requirements)):
        return make_added_install(steps, container)
    return in_manifest + list_index_edits(steps, container)


def _would_undo(manifest: Manifest, requirements: Sequence[str]) -> bool:
    """Tell whether a manifest rules out a new exact pin, so that installing it would bring the old release back."""
    versions = {parse_requirement_name(text): text.rpartition("==")[2] for text in requirements if "==" in text}
    return any(
        not allows(parse_specifier(declaration.part), versions[declaration.name])
        for declaration in manifest.declarations
        if declaration.form == "requirement" and declaration.name in versions
    )


def can_be_written(steps: Sequence[Step], context: RuleContext) -> bool:
    """Tell whether the steps can be carried out. A container has no shell to type in, and may have no install step."""
    container = context.snapshot.container
    if container is None or not steps:
        return True
    if not all(isinstance(step, Install | Uninstall) for step in steps):
        return False
    return not container.base.frameworks or bool(list_pin_edits(steps, context))


def _describe_new_pins(step: Install, manifest: Manifest | None) -> str:
    """Say what to pin and from which index, in the words that suit the manifest's tool."""
    pins = " and ".join(requirement.replace("===", "==") for requirement in step.requirements)
    if step.keeps_index:
        return f"ask for {pins}"
    if not step.index:
        return f"pin {pins} from the default index"
    if manifest is None or manifest.tool in _TOOLS_WITH_INDEX_OPTIONS:
        return f"pin {pins} with --extra-index-url {step.index}"
    if manifest.tool == "setuptools":  # it has no way to name an index
        return f"pin {pins}, and install with --extra-index-url {step.index}"
    if manifest.tool == "uv" and not (manifest.lock or manifest.index_names):  # nothing shows that uv is used
        return f"take {pins} from {step.index} (these lines are uv's; give pip --extra-index-url with that address)"
    return f"take {pins} from {step.index}"


def _find_stale_pins(steps: Iterable[Step], context: RuleContext) -> list[str]:
    """Name the other pins that must change with the steps.

    A frozen file also pins what a framework brings, and the installer would refuse those beside another build.
    """
    requirements = [text for step in steps if isinstance(step, Install) for text in step.requirements]
    specifiers = {parse_requirement_name(requirement): parse_specifier(requirement) for requirement in requirements}
    other_pins = [name for name in _list_pinned_names(context) if name not in specifiers]
    stale = []
    for build in context.packages.builds:
        if build.distribution not in specifiers:
            continue
        changes_release = not allows(specifiers[build.distribution], build.version)
        if changes_release:
            stale += [name for name in other_pins if _follows_release(name, build, context)]
        if build.accelerator.value == "cuda":
            stale += [name for name in other_pins if _follows_cuda(name)]
    return list(dict.fromkeys(stale))


def _list_pinned_names(context: RuleContext) -> list[str]:
    """Name the wheels that the manifest itself pins to one version."""
    manifest = find_manifest(context.packages)
    written = {declaration.name for declaration in manifest.declarations} if manifest else None
    names = []
    for pin in context.packages.distributions.value or ():
        is_worked_out = pin.request is not None and (pin.request.is_chosen or bool(pin.request.required_by))
        is_written = written is None or pin.name in written
        if pin.version and pin.location and is_written and not is_worked_out and not pin.is_from_conda:
            names.append(pin.name)
    return names


def _follows_release(name: str, build: Build, context: RuleContext) -> bool:
    """Tell whether each release of the framework requires its own release of this distribution."""
    return is_part_of(name, build.name) or context.matrices.get_package(name).follows == build.name


def _follows_cuda(name: str) -> bool:
    """Tell whether a distribution is a part of CUDA that a framework's build pins."""
    return is_library_wheel(name) or (is_cuda_package(name) and not is_nvidia_wheel(name))
