"""Follow Kubernetes manifests. A pod is found by its list of `containers`, so a workload may be of any kind."""

from collections.abc import Iterator

import yaml

from envcheck.catalog.matrices import Matrices
from envcheck.host.yaml_files import compose_yaml, map_entries
from envcheck.model.choice import Choice
from envcheck.model.container import DEFAULT_SHM, BaseImage, Service, Setting
from envcheck.model.errors import InputError
from envcheck.model.snapshot import Snapshot
from envcheck.projects.containers import services
from envcheck.projects.containers.final_image import make_snapshot
from envcheck.projects.containers.services import find_node, get_text, list_items
from envcheck.projects.containers.slots import find_slot
from envcheck.projects.containers.stage import Recipe, start_stage
from envcheck.projects.readers import ProjectFile

MAX_CONTAINERS = 500

_SHM = "/dev/shm"


def read_snapshots(
    file: ProjectFile, target: Snapshot, python: str | None, matrices: Matrices, choice: Choice
) -> dict[str, Snapshot]:
    """Return a snapshot of each container that `choose_services` keeps, named after its workload and itself."""
    recipe = Recipe(file.path, target, python, matrices)
    snapshots: dict[str, Snapshot] = {}
    for workload, pod, container in _iter_containers(_parse_documents(file)):
        if len(snapshots) >= MAX_CONTAINERS:
            raise InputError(f"{file.path}: more containers than the limit of {MAX_CONTAINERS}")
        names = (get_text(find_node(workload, "metadata", "name")), get_text(find_node(container, "name")))
        name = "/".join(dict.fromkeys(filter(None, names))) or "container"
        if name in snapshots:
            name = f"{name} (line {container.start_mark.line + 1})"
        snapshots[name] = _make_snapshot(name, workload, pod, container, recipe)
    if not snapshots:
        raise InputError(f"{file.path}: these Kubernetes manifests have no container with an `image`")
    return services.choose_services(snapshots)


def _parse_documents(file: ProjectFile) -> list[yaml.Node]:
    try:
        return compose_yaml(file.text, file.path)
    except InputError as error:
        if "{{" in file.text:
            raise InputError(f"{file.path}: this is a template; check what `helm template` makes of it") from error
        raise


def _iter_containers(documents: list[yaml.Node]) -> Iterator[tuple[yaml.Node, yaml.Node, yaml.Node]]:
    """Yield each container with its workload and its pod. Those that only prepare a pod are left out."""
    for document in documents:
        for workload in list_items(find_node(document, "items")) or [document]:
            for pod in _iter_mappings(workload):
                entries = map_entries(pod)
                for container in (*list_items(entries.get("containers")), entries.get("container")):
                    if container is not None and find_node(container, "image") is not None:
                        yield workload, pod, container


def _iter_mappings(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        yield node
    for child in (*map_entries(node).values(), *list_items(node)):
        yield from _iter_mappings(child)


def _make_snapshot(name: str, workload: yaml.Node, pod: yaml.Node, container: yaml.Node, recipe: Recipe) -> Snapshot:
    """Return the snapshot of one started container: its image, with its variables and its command applied."""
    image = find_node(container, "image") or container
    where = services.locate(container, recipe.path)
    base = BaseImage(get_text(image), services.locate(image, recipe.path))
    stage = start_stage(recipe, base)
    for variable in list_items(find_node(container, "env")):
        key = get_text(find_node(variable, "name"))
        stage.variables[key] = Setting(
            key, get_text(find_node(variable, "value")), services.locate(variable, where.file)
        )
    parts = [part for key in ("command", "args") for part in list_items(find_node(container, key))]
    command = [get_text(part) for part in parts]
    if parts:
        services.follow_start_command(stage, command, services.locate(parts[-1], recipe.path))
    requests_gpu, gpu_count = _find_gpu_request(pod, container)
    trains = services.is_training([get_text(find_node(workload, "kind")), name, *command])
    shm, limit = _find_shm_size(pod, container)
    service = Service(
        where,
        requests_gpu,
        gpu_count,
        shm,
        Setting("sizeLimit", get_text(limit), services.locate(limit, recipe.path)) if limit else None,
        trains,
        gpu_slot=find_slot(container, recipe.path, "resources", "limits"),
        shm_slot=find_slot(container, recipe.path, "volumeMounts"),
        volume_slot=find_slot(pod, recipe.path, "volumes"),
    )
    return make_snapshot(stage, "kubernetes", service)


def _find_gpu_request(pod: yaml.Node, container: yaml.Node) -> tuple[bool, int | None]:
    """Return whether a container asks for a GPU, a slice of one or a claim on a device, and for how many."""
    resources = find_node(container, "resources")
    amounts = map_entries(find_node(resources, "requests")) | map_entries(find_node(resources, "limits"))
    for resource, amount in amounts.items():
        count = services.parse_count(get_text(amount))
        if (resource.startswith("nvidia.com/") or "gpu" in resource) and count != 0:
            return True, count if resource == "nvidia.com/gpu" else None
    has_runtime = "nvidia" in get_text(find_node(pod, "runtimeClassName"))
    return has_runtime or find_node(resources, "claims") is not None, None


def _find_shm_size(pod: yaml.Node, container: yaml.Node) -> tuple[int | None, yaml.Node | None]:
    """Return the size of /dev/shm, and the node that states it."""
    if get_text(find_node(pod, "hostIPC")).lower() == "true":
        return None, None
    for mount in list_items(find_node(container, "volumeMounts")):
        if get_text(find_node(mount, "mountPath")).rstrip("/") == _SHM:
            volumes = {get_text(find_node(volume, "name")): volume for volume in list_items(find_node(pod, "volumes"))}
            volume = volumes.get(get_text(find_node(mount, "name")))
            limit = find_node(volume, "emptyDir", "sizeLimit")
            return services.parse_size(get_text(limit)), limit
    return DEFAULT_SHM, None
