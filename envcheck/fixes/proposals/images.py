"""Propose another tag of a recipe's base image."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envcheck.catalog import images
from envcheck.catalog.builds import covers_version
from envcheck.catalog.frameworks import find_installed_framework
from envcheck.catalog.images import Image, ImageRow
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.fixes.change import Change, Cost
from envcheck.fixes.recipe_edits import list_image_edits
from envcheck.fixes.simulate import change_distributions, put_build
from envcheck.model.container import BaseImage, Container
from envcheck.model.facts import known
from envcheck.model.findings import Finding
from envcheck.model.libraries import Library
from envcheck.model.packages import Build, parse_requirement_name
from envcheck.model.snapshot import Snapshot
from envcheck.model.versions import is_older, parse_version, truncate_version
from envcheck.projects.containers.base_image import (
    list_image_pins,
    make_cuda_facts,
    make_image_build,
    with_driver_facts,
)
from envcheck.projects.platform import get_python_version, make_platform
from envcheck.rules.context import RuleContext
from envcheck.targets.system_libraries import SystemCuda, get_system_cuda, list_system_cudnn, list_toolkit_libraries

_FLAVOURS = ("base", "runtime", "devel")  # each has all that the one before it has
_FLAVOUR = re.compile(rf"(?<=-)(?:{'|'.join(_FLAVOURS)})\b")


def propose_other_image(finding: Finding, context: RuleContext) -> Iterator[Change]:
    """Propose the published tags of the same repository, the nearest first."""
    container = context.snapshot.container
    if container is None:
        return
    base = next((step.base for step in container.compile_steps if step.location == finding.location), container.base)
    if finding.subject_kind != "toolkit":
        base = container.base
    old = images.describe_image(base.reference, context.matrices)
    for new in _list_other_images(old, context):
        after = _simulate_image(base, old, new, container, context)
        if after:
            edits = list_image_edits(base, new.reference, container)
            yield Change(f"start from {new.reference}", (), Cost.BUILD, after, edits)


def _list_other_images(old: Image, context: RuleContext) -> list[Image]:
    """List the other known tags of the image's repository, the nearest version first."""
    repository, tag = images.split_reference(old.reference)
    rows = images.list_repository_rows(repository, context.matrices)
    flavour = _FLAVOUR.search(tag)
    flavours = _FLAVOURS[_FLAVOURS.index(flavour[0]) :] if flavour else ()
    tags = [_FLAVOUR.sub(other, tag) for other in flavours if "cudnn" not in tag or other != "base"]
    for row in rows:
        tags += _list_tags(row, tag, flavours, context)
    found = [images.describe_image(f"{repository}:{other}", context.matrices) for other in dict.fromkeys(tags)]
    others = [image for image in found if image.is_known and image.reference != f"{repository}:{tag}"]
    return sorted(others, key=lambda image: _measure_distance(image, old))


def _list_tags(row: ImageRow, present: str, flavours: tuple[str, ...], context: RuleContext) -> Iterator[str]:
    """Yield the tags that a row shows to be published, and that have at least what the present one has."""
    system = next((name for name in row.systems if present.endswith(name)), None)
    if system:
        version = row.tag.partition("-")[0]
        if "cudnn" not in present:
            yield from (f"{version}-{flavour}-{system}" for flavour in flavours)
        yield from (row.tag.replace("*", f"{flavour}-{system}") for flavour in flavours if flavour != "base")
    elif row.each_release_from and (not flavours or row.tag.endswith(flavours)):
        yield from _list_release_tags(row, truncate_version(present, 3), context)
    elif row.packages and row.confirmed and not re.search("[{*]", row.tag):
        yield row.tag


def _list_release_tags(row: ImageRow, present_version: str, context: RuleContext) -> Iterator[str]:
    """Yield a row's tag for each CUDA build of its framework."""
    framework = find_installed_framework(parse_requirement_name("".join(row.packages or ()))) or ""
    for release in context.matrices.load_releases(framework):
        is_published = release.confirmed and not is_older(release.series, row.each_release_from or "")
        if is_published and release.cuda and f"linux-{context.system.arch.value}" in release.platforms:
            version = present_version if covers_version(release, present_version) else release.latest
            major = truncate_version(release.pinned_cudnn or release.cudnn or "", 1)
            yield row.tag.replace("*", "").format(version=version, cuda=release.cuda, major=major)


def _measure_distance(image: Image, old: Image) -> tuple[int, int]:
    """Return how far an image's tag is from the old one's, and then its CUDA."""

    def count(version: str) -> int:
        major, minor, patch = (*parse_version(version), 0, 0, 0)[:3]
        return major * 10_000 + minor * 100 + patch

    tags = [images.split_reference(each.reference)[1] for each in (image, old)]
    return abs(count(tags[0]) - count(tags[1])), abs(count(image.cuda.value or "") - count(old.cuda.value or ""))


def _simulate_image(
    base: BaseImage, old: Image, new: Image, container: Container, context: RuleContext
) -> Snapshot | None:
    """Return the snapshot with another base image. None if the recipe's own pins would undo the change."""
    old_cuda = make_cuda_facts(old)
    new_cuda = make_cuda_facts(new)
    steps = tuple(
        replace(step, toolkit=new_cuda.toolkit) if step.toolkit == old_cuda.toolkit else step
        for step in container.compile_steps
    )
    container = replace(container, compile_steps=steps)
    snapshot = context.snapshot
    if base.location != container.base.location:  # a stage that only builds
        keeps_frameworks = new.packages.value == old.packages.value
        return replace(snapshot, container=container) if keeps_frameworks else None

    if container.kind != "apptainer":
        own_demand = container.demand
        container = with_driver_facts(container, new, context.matrices)
        container = replace(container, demand=own_demand) if container.sets_own_demand else container
    environment = snapshot.environment
    if environment.toolkit == old_cuda.toolkit:
        environment = replace(environment, toolkit=new_cuda.toolkit)
    if (container.cuda_libraries, environment.cudnn) == (old_cuda.libraries, old_cuda.cudnn):
        container = replace(container, cuda_libraries=new_cuda.libraries)
        environment = replace(environment, cudnn=new_cuda.cudnn)
    snapshot = _reload_system_libraries(replace(snapshot, container=container, environment=environment), context)
    return _swap_frameworks(snapshot, container.base, new, context.matrices)


def _reload_system_libraries(snapshot: Snapshot, context: RuleContext) -> Snapshot:
    """Give the builds that took libraries from the old image those of the new one."""

    def list_libraries(build: Build, system: SystemCuda) -> list[Library]:
        return list_system_cudnn(build, system) + list_toolkit_libraries(build, system, "linux", context.matrices)

    for build in snapshot.packages.builds:
        libraries = build.libraries.value or ()
        old = list_libraries(build, get_system_cuda(context.snapshot))
        taken = {library.component for library in libraries if library in old}
        if taken:
            own = [library for library in libraries if library.component not in taken]
            new = [each for each in list_libraries(build, get_system_cuda(snapshot)) if each.component in taken]
            snapshot = put_build(snapshot, replace(build, libraries=known((*own, *new), "the image")))
    return snapshot


def _swap_frameworks(snapshot: Snapshot, base: BaseImage, new: Image, matrices: Matrices) -> Snapshot | None:
    """Replace the old image's frameworks with the new one's. Return None if the recipe's pins rule one out."""
    platform = make_platform(snapshot, get_python_version(snapshot.packages.interpreter))
    for pin in list_image_pins(new, base.location, platform, matrices).values():
        framework = find_installed_framework(pin.name)
        if framework is None or framework not in base.frameworks:
            continue
        limits = [parse_specifier(limit) for limit in base.limits if parse_requirement_name(limit) == pin.name]
        if not all(allows(specifier, pin.version) for specifier in limits):
            return None
        build = make_image_build(Build(framework, pin.name, pin.version), new, platform, matrices)
        snapshot = change_distributions(snapshot, {pin.name: pin.version})
        snapshot = put_build(snapshot, replace(build, libraries=known((), "the image")))
    return snapshot
