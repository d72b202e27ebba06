"""Turn what the matrices know of a base image into the facts of a snapshot. Fixes use this too, so it reads no file."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from envcheck.catalog.builds import BuildClues, identify_build, make_row_facts
from envcheck.catalog.frameworks import find_installed_framework
from envcheck.catalog.images import Image, find_driver_branches
from envcheck.catalog.labels import parse_arch_list
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.matrices.rows import Release
from envcheck.model.container import Container, DriverDemand, Setting
from envcheck.model.environment import Toolkit
from envcheck.model.facts import UNKNOWN, Fact, absent, known, unknown
from envcheck.model.findings import Location
from envcheck.model.packages import Build, normalize_name
from envcheck.model.versions import truncate_version
from envcheck.projects.pin import Pin
from envcheck.projects.platform import Platform
from envcheck.projects.wheel_builds import make_unknown_facts


class CudaFacts(Struct, frozen=True):
    """The parts of CUDA that an image has outside its Python packages."""

    toolkit: Fact[Toolkit] = UNKNOWN
    libraries: Fact[str] = UNKNOWN  # the CUDA that they are of
    cudnn: Fact[str] = UNKNOWN


def make_cuda_facts(image: Image) -> CudaFacts:
    """Return the parts of CUDA in an image. Only a devel image has the toolkit; a runtime one has the libraries."""
    parts = image.cuda_parts.value
    if parts is None or parts == "unknown":
        reason = f"what {image.reference} holds is not known"
        return CudaFacts(unknown(reason), unknown(reason), unknown(reason))
    missing = absent(f"the image {image.reference}")
    toolkit: Fact[Any] = replace(image.cuda, value=Toolkit(version=image.cuda.value))
    return CudaFacts(
        toolkit if parts == "devel" else missing,
        image.cuda if parts in ("runtime", "devel") else missing,
        image.cudnn if image.cudnn.value else missing,
    )


def with_driver_facts(container: Container, image: Image, matrices: Matrices) -> Container:
    """Return the container with the driver that its image demands, and with its forward compatibility."""
    cuda = truncate_version(image.cuda.value or "")
    branches = find_driver_branches(cuda, matrices) if cuda else None
    demand: Fact[DriverDemand] = absent(f"the image {image.reference}") if image.is_known else UNKNOWN
    if cuda and image.demands_driver.value:
        stated = DriverDemand(cuda)
        if branches:
            stated = DriverDemand(cuda, branches.any_gpu, branches.professional, branches.data_centre)
        confirmed = image.demands_driver.confirmed and branches is not None and branches.confirmed
        demand = known(stated, image.demands_driver.source, confirmed=confirmed)
    container = replace(container, demand=demand, forward_cuda="", forward_branches=())
    if branches is None or not image.forward_compatible.value:
        return container
    every_branch = (*branches.any_gpu, *branches.professional, *branches.data_centre)
    return replace(container, forward_cuda=cuda, forward_branches=every_branch)


def parse_demand(setting: Setting) -> Fact[DriverDemand]:
    """Parse a recipe's own NVIDIA_REQUIRE_CUDA. Spaces in it mean "or", and commas "and"."""
    level = re.search(r"(?:^|\s)cuda>=([0-9]{1,2}\.[0-9]{1,2})(?:\s|$)", setting.value)
    if level is None:
        return absent(setting.name) if not setting.value.strip() else unknown(f"{setting.name} was not understood")
    branches = re.findall(r"(?:brand=(\w+),)?driver>=([0-9]{3})", setting.value)
    any_gpu = tuple(branch for brand, branch in branches if brand in ("", "geforce"))
    professional = tuple(branch for _, branch in branches if branch not in any_gpu)
    demand = DriverDemand(level[1], any_gpu, tuple(dict.fromkeys(professional)), location=setting.location)
    return known(demand, setting.name)


def list_image_pins(image: Image, where: Location | None, platform: Platform, matrices: Matrices) -> dict[str, Pin]:
    """Return the packages that an image has in known versions, with the companions of its frameworks."""
    pins = {}
    for requirement in image.packages.value or ():
        name, _, version = requirement.partition("==")
        pin = Pin(normalize_name(name), version, where)
        release = _find_release(pin, image, platform, matrices)
        framework = find_installed_framework(pin.name)
        if release and framework:
            has_label = matrices.load_framework_facts(framework).local_versions and "+" not in version
            label = f"+{release.variant}" if has_label and release.variant else ""
            pin = replace(pin, version=version + label, index=release.index or "")
        pins[pin.name] = pin
    return pins


def make_image_build(build: Build, image: Image, platform: Platform, matrices: Matrices) -> Build:
    """Return the build of a framework that came with an image: the published one for its CUDA, or the image's own."""
    if not image.cuda.value:
        return build
    facts = make_unknown_facts(f"the matrices do not say, for {image.reference}")
    release = _find_release(Pin(build.distribution, build.version, None), image, platform, matrices)
    if release:
        facts |= make_row_facts(release)
        # It came with the image, so it suits the image's Python and C library, and finds its own libraries.
        return replace(build, **facts | {"python": UNKNOWN, "glibc": absent(image.reference)})
    facts["accelerator"] = replace(image.cuda, value="cuda")
    facts["cuda"] = replace(image.cuda, value=truncate_version(image.cuda.value))
    facts["glibc"] = absent(image.reference)
    kernels = parse_arch_list(image.arch_list.value or "")
    if kernels and platform.arch == "x86_64":
        arch_list: Fact[Any] = image.arch_list
        facts["kernels"] = replace(arch_list, value=kernels)
    return replace(build, version=build.version.partition("+")[0], **facts)  # that label is the default wheel's


def _find_release(pin: Pin, image: Image, platform: Platform, matrices: Matrices) -> Release | None:
    """Find the published build of a framework that is for the image's CUDA, or else its only CUDA build."""
    framework = find_installed_framework(pin.name)
    if framework is None or not image.cuda.value:
        return None
    clues = BuildClues(framework, pin.name, pin.version, os=platform.os, arch=platform.arch, accelerator="cuda")
    rows = identify_build(replace(clues, cuda=truncate_version(image.cuda.value)), matrices).rows
    if rows:
        return rows[0]
    has_one_build = not any(row.variant for row in matrices.load_releases(framework))
    return next(iter(identify_build(clues, matrices).rows), None) if has_one_build else None
