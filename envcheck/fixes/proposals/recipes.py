"""Propose changes to a container's recipe: its GPU request, its shared memory, its settings and its image."""

from collections.abc import Iterator

from msgspec.structs import replace

from envcheck.fixes.change import Change, Cost, Proposer
from envcheck.fixes.proposals.images import propose_other_image
from envcheck.fixes.recipe_edits import list_value_edits, make_yaml_edits
from envcheck.fixes.simulate import set_variables
from envcheck.model.codes import Code
from envcheck.model.container import ARCH_LIST, Container, Service, Setting
from envcheck.model.findings import Finding
from envcheck.model.snapshot import Snapshot
from envcheck.rules.context import RuleContext

_SHM_SIZE = "8gb"
_COMPOSE_DEVICE = ("- driver: nvidia", "  count: all", "  capabilities: [gpu]")
_KUBERNETES_MOUNT = ("- name: shm", "  mountPath: /dev/shm")
_KUBERNETES_VOLUME = ("- name: shm", "  emptyDir:", "    medium: Memory")


def propose_gpu_request(finding: Finding, context: RuleContext) -> Iterator[Change]:
    container = context.snapshot.container
    if container is None or container.service is None:
        return
    service = container.service
    after = _with_service(context, container, replace(service, requests_gpu=True))
    if container.kind == "kubernetes":
        edits = make_yaml_edits(service.gpu_slot, [f"nvidia.com/gpu: {context.needs.min_gpus or 1}"])
        yield Change("give the container a limit of `nvidia.com/gpu` in its resources", (), Cost.VARIABLE, after, edits)
    else:
        edits = make_yaml_edits(service.gpu_slot, _COMPOSE_DEVICE)
        yield Change("reserve the GPUs under deploy.resources.reservations.devices", (), Cost.VARIABLE, after, edits)


def propose_more_shared_memory(finding: Finding, context: RuleContext) -> Iterator[Change]:
    """Propose to raise the stated size of /dev/shm, or else to add `shm_size` or, in Kubernetes, a memory volume."""
    container = context.snapshot.container
    if container is None or container.service is None:
        return
    service = container.service
    after = _with_service(context, container, replace(service, shm=None))
    if service.shm_setting:
        size = "8Gi" if container.kind == "kubernetes" else _SHM_SIZE
        edits = list_value_edits(service.shm_setting, size, container)
        yield Change(f"raise {service.shm_setting.name} to {size}", (), Cost.VARIABLE, after, edits)
    elif container.kind == "kubernetes":
        mount = make_yaml_edits(service.shm_slot, _KUBERNETES_MOUNT)
        volume = make_yaml_edits(service.volume_slot, _KUBERNETES_VOLUME)
        edits = tuple(sorted(mount + volume, key=lambda edit: edit.line or 0)) if mount and volume else ()
        yield Change("mount an `emptyDir` volume with `medium: Memory` at /dev/shm", (), Cost.VARIABLE, after, edits)
    else:
        edits = make_yaml_edits(service.shm_slot, [f"shm_size: {_SHM_SIZE}"])
        yield Change(f"give the service `shm_size: {_SHM_SIZE}`, or `ipc: host`", (), Cost.VARIABLE, after, edits)


def _with_service(context: RuleContext, container: Container, service: Service) -> Snapshot:
    return replace(context.snapshot, container=replace(container, service=service))


def propose_longer_arch_list(finding: Finding, context: RuleContext) -> Iterator[Change]:
    """Propose to add the capabilities of the GPUs to TORCH_CUDA_ARCH_LIST."""
    container = context.snapshot.container
    if finding.subject != ARCH_LIST or container is None:
        return
    settings = [step.arch_list.value for step in container.compile_steps] + [container.arch_list]
    old = next((setting for setting in settings if setting and setting.location == finding.location), None)
    if old is None:
        return
    entries = old.value.replace(";", " ").split() + [gpu.capability.value or "" for gpu in context.visible_gpus]
    new = replace(old, value=(" " if " " in old.value else ";").join(dict.fromkeys(filter(None, entries))))

    def swap(setting: Setting | None) -> Setting | None:
        return new if setting == old else setting

    steps = tuple(
        replace(step, arch_list=replace(step.arch_list, value=swap(step.arch_list.value)))
        for step in container.compile_steps
    )
    changed = replace(container, compile_steps=steps, arch_list=swap(container.arch_list))
    after = set_variables(replace(context.snapshot, container=changed), {ARCH_LIST: new.value})
    edits = list_value_edits(old, new.value, container)
    yield Change(f'set {ARCH_LIST} to "{new.value}"', (), Cost.VARIABLE, after, edits)


def propose_other_extra(finding: Finding, context: RuleContext) -> Iterator[Change]:
    """Propose each other build that the project offers, where the recipe chooses one by an extra."""
    container = context.snapshot.container
    if container is None or container.extra is None:
        return
    for name, offered in container.other_extras.items():
        packages = replace(
            context.packages, builds=offered.builds, extensions=offered.extensions, distributions=offered.distributions
        )
        edits = list_value_edits(container.extra, name, container)
        summary = f"install {name} in place of {container.extra.value}"
        yield Change(summary, (), Cost.PACKAGE, replace(context.snapshot, packages=packages), edits)


_FOR_STACK = (propose_other_extra, propose_other_image)

# These are tried before the proposers for any project.
PROPOSERS: dict[Code, tuple[Proposer, ...]] = {
    "driver-too-old": _FOR_STACK,
    "ptx-too-new": _FOR_STACK,
    "cpu-only-build": _FOR_STACK,
    "gpu-arch-unsupported": (propose_longer_arch_list, *_FOR_STACK),
    "cudnn-version-mismatch": (propose_other_image,),
    "cuda-library-missing": (propose_other_image,),
    "toolkit-missing": (propose_other_image,),
    "toolkit-version-mismatch": (propose_other_image,),
    "gpu-not-exposed": (propose_gpu_request,),
    "shm-too-small": (propose_more_shared_memory,),
}
