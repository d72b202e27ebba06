"""Will a container start on this driver, get a GPU, and have the shared memory that training needs?"""

from collections.abc import Iterator

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.wording import format_list
from envcheck.model.codes import Code
from envcheck.model.container import DEFAULT_SHM, Container, DriverDemand
from envcheck.model.findings import Finding, Unchecked
from envcheck.model.sizes import format_size
from envcheck.model.versions import is_older, truncate_version
from envcheck.rules.container_driver import DATA_CENTRE, PROFESSIONAL, get_branch, list_gpu_kinds
from envcheck.rules.context import RuleContext
from envcheck.rules.results import (
    ALL_GPUS,
    DRIVER,
    Passed,
    Results,
    Subject,
    finding_for,
    skip_for,
    soften_if_unconfirmed,
)

IMAGE = "image"  # the subject of a finding about the base image

_TOO_OLD: Code = "driver-too-old"
_UNKNOWN_KIND = "whether the image runs on this driver depends on the kind of card, which is not known"


def check_image_start(context: RuleContext) -> Results:
    """Check the driver that an image demands, and say where it relies on forward compatibility."""
    container = context.snapshot.container
    if container is None or not context.gpu_rules_apply or context.system.jetson.value:
        return
    demand = container.demand.value
    level = context.machine.driver.cuda_level.value
    if demand and not level:
        yield skip_for(DRIVER, _TOO_OLD, context.driver.version.reason or "the driver's version is not known")
    elif demand and level and is_older(level, demand.cuda):
        yield from _check_exemptions(context, container, demand)
    elif demand:
        yield Passed(_TOO_OLD)
    if context.driver.forward_compatible and container.forward_cuda and not context.has_fault(_TOO_OLD):
        yield from _report_forward_compatibility(context, container)


def _check_exemptions(context: RuleContext, container: Container, demand: DriverDemand) -> Results:
    """Check whether an image lets in an older driver of this branch, on these cards."""
    branch = get_branch(context.machine.driver)
    kinds = list_gpu_kinds(context.machine, context.matrices)
    exempt_kinds: frozenset[str] = frozenset()
    if branch in (*demand.professional, *demand.data_centre):
        exempt_kinds = PROFESSIONAL if branch in demand.professional else DATA_CENTRE
    if branch in demand.any_gpu or kinds <= exempt_kinds:
        yield Passed(_TOO_OLD)
    elif exempt_kinds and kinds - {None} <= exempt_kinds:
        yield skip_for(Subject("GPUs", "gpu"), _TOO_OLD, _UNKNOWN_KIND)
    else:
        yield _report_refusal(context, container, demand)


def _report_refusal(context: RuleContext, container: Container, demand: DriverDemand) -> Finding:
    """Report that the image will not start on this driver, with the older driver series that it does accept."""
    driver = context.machine.driver
    name = f"driver {driver.version.value}" if driver.version.value else "the driver"
    image = "the image" if container.sets_own_demand else container.base.reference
    message = (
        f"{image} will not start: it demands a driver for CUDA {demand.cuda}, "
        f"and {name} offers CUDA {driver.cuda_level.value}"
    )
    evidence = ["NVIDIA's container runtime checks the image's NVIDIA_REQUIRE_CUDA, whatever is installed in it"]
    for cards, branches in (
        ("any card", demand.any_gpu),
        ("data-centre and workstation cards, but not a GeForce", demand.professional),
        ("data-centre cards", demand.data_centre),
    ):
        if branches:
            evidence.append(f"on {cards}, it also starts with a driver of series {format_list(branches, 10)}")
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, container.demand)
    subject = Subject(IMAGE, location=demand.location or container.base.location)
    return finding_for(subject, _TOO_OLD, severity, message, evidence)


def _report_forward_compatibility(context: RuleContext, container: Container) -> Results:
    """Say that a build of a newer major than the host's driver runs only through the image's own libcuda."""
    host_major = truncate_version(context.machine.driver.cuda_level.value or "", 1)
    if not any(is_older(host_major, build.cuda.value or host_major) for build in context.cuda_builds):
        return
    kinds = list_gpu_kinds(context.machine, context.matrices)
    if None in kinds:
        yield skip_for(Subject("GPUs", "gpu"), _TOO_OLD, _UNKNOWN_KIND)
        return
    message = (
        f"driver {context.driver.version.value} runs CUDA {container.forward_cuda} only through the "
        f"forward-compatibility library in {container.base.reference}"
    )
    subject = Subject(IMAGE, location=container.base.location)
    if kinds <= DATA_CENTRE:
        yield finding_for(subject, _TOO_OLD, "info", f"{message}, as a data-centre card allows")
    else:
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=False)
        yield finding_for(subject, _TOO_OLD, severity, f"{message}, which only some workstation cards allow")


def check_gpu_request(context: RuleContext) -> Results:
    """Check that a service which holds a GPU framework asks for a GPU, and for enough of them."""
    container = context.snapshot.container
    service = container.service if container else None
    if container is None or service is None:
        return
    subject = Subject(ALL_GPUS.name, "gpus", location=service.location)
    severity = context.severity_if_maybe_intended
    may_use_gpu = context.cuda_builds or context.needs.gpu == "required"
    if service.requests_gpu:
        yield Passed("gpu-not-exposed")
    elif severity and may_use_gpu:
        message = "this container asks for no GPU, so it will be given none"
        evidence = ["only a host whose default runtime is NVIDIA's gives it one unasked"]
        yield finding_for(subject, "gpu-not-exposed", severity, message, evidence)
    needed = context.needs.min_gpus
    if needed and service.gpu_count is not None and 0 < service.gpu_count < needed:
        message = f"{needed} GPUs are needed, but this container asks for {service.gpu_count}"
        yield finding_for(subject, "too-few-gpus", context.severity_if_gpu_unusable, message)


def check_shared_memory(context: RuleContext) -> Results:
    """Check /dev/shm for a service that trains. One that only serves a model does well with the default."""
    service = context.snapshot.container.service if context.snapshot.container else None
    uses_shm = any(build.name in FRAMEWORKS and FRAMEWORKS[build.name].uses_shm for build in context.builds)
    if service is None or not service.trains or not uses_shm:
        return
    yield Passed("shm-too-small")
    if service.shm is not None and service.shm <= DEFAULT_SHM:
        message = f"/dev/shm will have {format_size(service.shm)}, too little for DataLoader workers or NCCL"
        evidence = ["worker processes hand their batches over in shared memory, and die with a bus error"]
        subject = Subject("/dev/shm", location=(service.shm_setting or service).location)
        yield finding_for(subject, "shm-too-small", "warning", message, evidence)


def check_blocked_installs(context: RuleContext) -> Results:
    """Report a package that pip is asked to replace, though the image's constraints hold it."""
    container = context.snapshot.container
    for blocked in container.blocked_installs if container else ():
        message = f"pip may refuse to replace the image's own {blocked.name}, since {blocked.value} holds its version"
        evidence = ["remove its line from that file first, or keep the image's build"]
        subject = Subject(IMAGE, location=blocked.location)
        yield finding_for(subject, "package-conflict", "warning", message, evidence)


def list_unchecked_steps(context: RuleContext) -> Iterator[Unchecked]:
    """Yield the driver and kernel checks, for each part of a recipe that may have changed what they are about."""
    container = context.snapshot.container
    for gap in container.gaps if container else ():
        if gap.decides:
            yield Unchecked(_TOO_OLD, gap.sentence)
            yield Unchecked("gpu-arch-unsupported", gap.sentence)
