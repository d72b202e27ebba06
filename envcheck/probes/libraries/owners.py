"""Find the installed package that a library file belongs to, from wheels' RECORD files and conda's records."""

import os
from collections.abc import Sequence

from msgspec import Struct

from envcheck.host import peek
from envcheck.model.packages import Distribution, Interpreter, normalize_name
from envcheck.probes import conda_meta, records
from envcheck.probes.file_cache import FileCache
from envcheck.probes.libraries.components import is_package_of, parse_component

_CONDA_TOOLKIT = "cudatoolkit"  # one package with all of the toolkit's libraries


class Owner(Struct, frozen=True):
    """A package that lists a file."""

    name: str
    version: str
    size: int | None = None  # of the file as it was installed


OwnersByPath = dict[str, list[Owner]]


class OwnerIndex:
    """The owners of library files. There may be thousands of packages, so it reads only those that a name suggests."""

    def __init__(self, files: FileCache, interpreter: Interpreter, distributions: Sequence[Distribution]) -> None:
        self._files = files
        self._prefix = interpreter.prefix
        self._wheels_by_site: dict[str, list[Distribution]] = {}
        for distribution in distributions:
            if distribution.folder and distribution.metadata.endswith(".dist-info"):
                self._wheels_by_site.setdefault(distribution.folder, []).append(distribution)
        self._wheel_indexes: dict[tuple[str, str], OwnersByPath] = {}
        self._conda_indexes: dict[str, OwnersByPath] = {}

    def find_owner(self, path: str) -> Owner | None:
        """Return the package that installed a file. Where several list that path, it is the one that lists its size."""
        real_path = self._files.resolve_links(path)
        key = self._files.make_key(real_path)
        owners = []
        for site, top_folder in self._find_sites_holding(real_path):
            owners += self._index_wheels(site, top_folder).get(key, [])
        if not owners:
            owners = self._index_conda_packages(os.path.basename(path)).get(key, [])
        size = peek.read_size(real_path)
        for owner in owners:
            if owner.size in (None, size):
                return owner
        # The file has been replaced, so the package's version says nothing of it.
        return Owner(owners[0].name, version="") if owners else None

    def are_from_one_package(self, one_path: str, other_path: str) -> bool:
        """Tell whether one package installed both files, and both still have the size that it gave them."""
        one = self.find_owner(one_path)
        other = self.find_owner(other_path)
        if one is None or other is None:
            return False
        return bool(one.size and other.size) and one.name == other.name

    def find_owner_of_lost_file(self, name: str, needed_by: str) -> str:
        """Return the package that lists a file of that name which is gone, or "".

        It looks among NVIDIA's packages, and those around the file that needs it.
        """
        places = [(site, "nvidia") for site in self._wheels_by_site]
        places += self._find_sites_holding(self._files.resolve_links(needed_by))[:1]
        indexes = [self._index_wheels(site, top_folder) for site, top_folder in places]
        key = self._files.make_key(name)
        for index in (*indexes, self._index_conda_packages(name)):
            for path, owners in index.items():
                if os.path.basename(path) == key and not os.path.exists(path):
                    return owners[0].name
        return ""

    def _find_sites_holding(self, real_path: str) -> list[tuple[str, str]]:
        """Return the entries of sys.path that hold a file, each with the top folder below it."""
        found = []
        for site in self._wheels_by_site:
            root = os.path.join(self._files.resolve_links(site), "")
            if real_path.startswith(root):
                top_folder = real_path.removeprefix(root).partition(os.sep)[0]
                found.append((site, top_folder))
        return found

    def _index_wheels(self, site: str, top_folder: str) -> OwnersByPath:
        """Return the binaries of the wheels that are named like a top folder."""
        if (site, top_folder) in self._wheel_indexes:
            return self._wheel_indexes[site, top_folder]
        root = self._files.resolve_links(site)
        first_word = normalize_name(top_folder).strip("-").partition("-")[0]
        index: OwnersByPath = {}
        for distribution in self._wheels_by_site[site]:
            if first_word not in distribution.name:
                continue
            for path, file in records.read_binaries(distribution).items():
                owner = Owner(distribution.name, distribution.version, file.size)
                index.setdefault(self._make_path_key(root, path), []).append(owner)
        self._wheel_indexes[site, top_folder] = index
        return index

    def _index_conda_packages(self, library_name: str) -> OwnersByPath:
        """Return the binaries of the conda packages that may hold a library of that name."""
        component = parse_component(library_name)
        if component in self._conda_indexes:
            return self._conda_indexes[component]
        root = self._files.resolve_links(self._prefix)
        index: OwnersByPath = {}
        for package in conda_meta.list_packages(self._prefix):
            if package.name.startswith(_CONDA_TOOLKIT) or is_package_of(package.name, library_name):
                owner = Owner(normalize_name(package.name), package.version)
                for path in filter(records.is_binary, conda_meta.read_files(package.record)):
                    index[self._make_path_key(root, path)] = [owner]
        self._conda_indexes[component] = index
        return index

    def _make_path_key(self, root: str, recorded_path: str) -> str:
        return self._files.make_key(os.path.join(root, *recorded_path.split("/")))
