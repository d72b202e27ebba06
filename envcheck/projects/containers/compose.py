"""Follow a Compose file: the image or the build of each service, and how that is started."""

import os
import re
import shlex

import yaml
from msgspec import Struct

from envcheck.catalog.matrices import Matrices
from envcheck.host.files import read_text
from envcheck.host.yaml_files import compose_yaml, map_entries
from envcheck.model.choice import Choice
from envcheck.model.container import DEFAULT_SHM, BaseImage, Service, Setting
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.snapshot import Snapshot
from envcheck.projects.containers import services
from envcheck.projects.containers.dockerfile import BuildRequest, follow_dockerfile
from envcheck.projects.containers.expansion import Expander
from envcheck.projects.containers.files import BuildContext, join_path
from envcheck.projects.containers.final_image import make_snapshot
from envcheck.projects.containers.services import find_node, get_text, list_items
from envcheck.projects.containers.slots import find_slot
from envcheck.projects.containers.source import make_source
from envcheck.projects.containers.stage import Recipe, Stage, start_stage
from envcheck.projects.errors import make_file_error
from envcheck.projects.readers import ProjectFile

MAX_SERVICES = 200
MAX_EXTENDS = 20

_DOTENV_LINE = re.compile(r"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(\"[^\"\n]*\"|'[^'\n]*'|\S*)")


class _Entry(Struct, frozen=True):
    """A node, and the file that it stands in."""

    node: yaml.Node
    path: str

    @property
    def location(self) -> Location:
        return services.locate(self.node, self.path)


def read_snapshots(
    file: ProjectFile, target: Snapshot, python: str | None, matrices: Matrices, choice: Choice
) -> dict[str, Snapshot]:
    project = _Project(Recipe(file.path, target, python, matrices), choice)
    definitions = project.load_services(file.path, file.text)
    if not definitions:
        raise InputError(f"{file.path}: this Compose file has no `services`")
    if len(definitions) > MAX_SERVICES:
        raise InputError(f"{file.path}: more services than the limit of {MAX_SERVICES}")
    snapshots = {name: _Service(name, entry, project).make_snapshot() for name, entry in definitions.items()}
    return services.choose_services(snapshots)


class _Project:
    """The files and variables of a Compose project. Its variables are those of .env and of --build-arg."""

    def __init__(self, recipe: Recipe, choice: Choice) -> None:
        self.recipe = recipe
        self.build_arguments = dict(choice.build_args)
        dotenv = os.path.join(os.path.dirname(recipe.path), ".env")
        lines = _DOTENV_LINE.findall(read_text(dotenv)) if os.path.isfile(dotenv) else []
        self.variables = {name: value.strip("\"'") for name, value in lines} | self.build_arguments
        self._services: dict[str, dict[str, _Entry]] = {}

    def expand(self, text: str) -> str:
        """Replace the variables in a value. `$$` is a dollar sign, and a backslash is nothing special."""
        return Expander(self.variables.get).expand_text(text.replace("\\", "\\\\").replace("$$", "\\$"))

    def load_services(self, path: str, text: str | None = None) -> dict[str, _Entry]:
        """Return the services of a file, with those of the files that it includes."""
        real_path = os.path.realpath(path)
        if real_path in self._services:
            return self._services[real_path]
        if len(self._services) > MAX_EXTENDS:
            raise InputError(f"{self.recipe.path}: it refers to more files than the limit of {MAX_EXTENDS}")
        found = self._services[real_path] = {}
        for root in compose_yaml(read_text(path) if text is None else text, path):
            for item in list_items(find_node(root, "include")):
                name = get_text(item) or get_text(find_node(item, "path"))
                if name and "://" not in name:
                    found |= self.load_services(self.make_path(path, name))
            found |= {name: _Entry(node, path) for name, node in map_entries(find_node(root, "services")).items()}
        return found

    def make_path(self, file: str, written: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(file), self.expand(written)))

    def list_layers(self, entry: _Entry) -> list[_Entry]:
        """Return the definition of a service, and then those that it extends."""
        layers = [entry]
        while extends := find_node(layers[-1].node, "extends"):
            path = layers[-1].path
            where = services.locate(extends, path)
            name = get_text(extends) or get_text(find_node(extends, "service"))
            file = get_text(find_node(extends, "file"))
            other_path = self.make_path(path, file) if file else path
            parent = self.load_services(other_path).get(self.expand(name)) if os.path.isfile(other_path) else None
            if parent is None:
                raise make_file_error(where, f"it extends the service {name!r}, which is not in {other_path}")
            if len(layers) > MAX_EXTENDS:
                raise make_file_error(where, f"services extend each other, or more than {MAX_EXTENDS} deep")
            layers.append(parent)
        return layers


class _Service:
    """One service, with what it extends."""

    def __init__(self, name: str, entry: _Entry, project: _Project) -> None:
        self._name = name
        self._project = project
        self._layers = project.list_layers(entry)

    def make_snapshot(self) -> Snapshot:
        """Return the snapshot of the started service: its image, with its variables, volumes and command applied."""
        stage = self._build_image()
        stage.variables |= self._collect_settings("environment")
        self._mount_volumes(stage)
        if folder := self._get_text("working_dir"):
            stage.folder = join_path("/", folder)
        entrypoint = self._get_words("entrypoint") or stage.entrypoint
        command = (*entrypoint, *(self._get_words("command") or stage.command))
        if own_command := self._find("command") or self._find("entrypoint"):
            services.follow_start_command(stage, command, own_command.location)
        requests_gpu, gpu_count = self._find_gpu_request()
        own = self._layers[0]
        shm_entry = self._find("shm_size")
        service = Service(
            own.location,
            requests_gpu,
            gpu_count,
            self._find_shm_size(),
            Setting("shm_size", self._get_text("shm_size"), shm_entry.location) if shm_entry else None,
            services.is_training([self._name, *command]),
            gpu_slot=find_slot(own.node, own.path, "deploy", "resources", "reservations", "devices"),
            shm_slot=find_slot(own.node, own.path),
        )
        return make_snapshot(stage, "compose", service)

    # The values of the service.

    def _find_all(self, *keys: str) -> list[_Entry]:
        """Return the value under these keys in each layer that has one, the service's own first."""
        nodes = [(find_node(layer.node, *keys), layer.path) for layer in self._layers]
        return [_Entry(node, path) for node, path in nodes if node is not None]

    def _find(self, *keys: str) -> _Entry | None:
        entry = next(iter(self._find_all(*keys)), None)
        return None if entry and entry.node.tag == "!reset" else entry

    def _get_text(self, *keys: str) -> str:
        entry = self._find(*keys)
        return self._project.expand(get_text(entry.node)) if entry else ""

    def _list_items(self, *keys: str) -> list[yaml.Node]:
        return [item for entry in self._find_all(*keys) for item in list_items(entry.node)]

    def _get_words(self, key: str) -> tuple[str, ...]:
        entry = self._find(key)
        if entry and list_items(entry.node):
            return tuple(self._project.expand(get_text(item)) for item in list_items(entry.node))
        try:
            return tuple(shlex.split(self._get_text(key)))
        except ValueError:
            return tuple(self._get_text(key).split())

    def _collect_settings(self, *keys: str) -> dict[str, Setting]:
        """Return variables that are given as a mapping or as a list. One with no value is the project's, if any."""
        settings = {}
        for entry in reversed(self._find_all(*keys)):
            pairs = [(name, get_text(node), node) for name, node in map_entries(entry.node).items()]
            pairs += [(*get_text(item).partition("=")[::2], item) for item in list_items(entry.node)]
            for name, written, node in pairs:
                if written or name in self._project.variables:
                    value = self._project.expand(written or f"${name}")
                    settings[name] = Setting(name, value, services.locate(node, entry.path))
        return settings

    # Its image.

    def _build_image(self) -> Stage:
        """Return the service's image, named or built. A build that cannot be followed gives a gap, not an error."""
        project = self._project
        build = self._find("build")
        if build is None:
            image = self._find("image")
            written = get_text(image.node) if image else ""
            where = (image or self._layers[0]).location
            return start_stage(project.recipe, BaseImage(project.expand(written), where, written=written))
        context = self._find("build", "context") or build
        folder = project.make_path(context.path, get_text(context.node))
        given = {name: Setting(name, value, build.location) for name, value in project.build_arguments.items()}
        arguments = self._collect_settings("build", "args") | given
        request = BuildRequest(arguments, BuildContext((folder,)), self._get_text("build", "target"))
        path = os.path.normpath(os.path.join(folder, self._get_text("build", "dockerfile") or "Dockerfile"))
        try:
            if inline := self._find("build", "dockerfile_inline"):
                text = self._get_text("build", "dockerfile_inline")
                source = make_source(text, inline.path, inline.node.start_mark.line + 2)
            else:
                source = make_source(read_text(path), path)
            return follow_dockerfile(source, request, project.recipe)
        except InputError as error:  # the other services can still be judged
            stage = start_stage(project.recipe, BaseImage("", build.location))
            stage.gaps = ()
            stage.add_gap(build.location, f"the build of {self._name} was not followed: {error}")
            return stage

    def _mount_volumes(self, stage: Stage) -> None:
        """Put the project's folders where the service mounts them, for a command that installs from there."""
        for entry in self._find_all("volumes"):
            context = BuildContext((os.path.dirname(entry.path) or os.curdir,))
            for source, target in map(self._parse_volume, list_items(entry.node)):
                if source.startswith(".") and not source.startswith(".."):
                    stage.files.copy_from_context(context, source, join_path("/", target))

    def _parse_volume(self, node: yaml.Node) -> tuple[str, str]:
        """Return the source and the target of a volume, in its short or its long form."""
        long_form = f"{get_text(find_node(node, 'source'))}:{get_text(find_node(node, 'target'))}"
        source, target, *_ = [*self._project.expand(get_text(node) or long_form).split(":"), ""]
        return source, target

    # Its start.

    def _find_gpu_request(self) -> tuple[bool, int | None]:
        """Return whether the service asks for a GPU in any of the ways that Compose has, and for how many."""
        reservations = self._list_items("deploy", "resources", "reservations", "devices")
        for device in (*self._list_items("gpus"), *filter(_is_gpu_reservation, reservations)):
            count = services.parse_count(self._project.expand(get_text(find_node(device, "count"))))
            return True, count
        devices = " ".join(get_text(item) for item in self._list_items("devices"))
        has_runtime = "nvidia" in self._get_text("runtime")
        return bool(self._get_text("gpus")) or has_runtime or "nvidia" in devices, None

    def _find_shm_size(self) -> int | None:
        mounts = [self._parse_volume(item)[1] for item in self._list_items("volumes")]
        mounts += [get_text(item).partition(":")[0] for item in self._list_items("tmpfs")]
        shares_memory = self._get_text("ipc").startswith(("host", "service:", "container:"))
        if shares_memory or "/dev/shm" in (*mounts, self._get_text("tmpfs").partition(":")[0]):
            return None
        return services.parse_size(self._get_text("shm_size")) if self._find("shm_size") else DEFAULT_SHM


def _is_gpu_reservation(device: yaml.Node) -> bool:
    capabilities = {get_text(item) for item in list_items(find_node(device, "capabilities"))}
    driver = get_text(find_node(device, "driver"))
    return driver in ("nvidia", "cdi") or not capabilities.isdisjoint(("gpu", "compute"))
