"""Decide which distributions belong to the training stack, and collect the facts of each."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS, find_framework, find_installed_framework
from envcheck.catalog.nvidia import is_cuda_package
from envcheck.catalog.requirements import allows, applies_to, parse_specifier
from envcheck.catalog.stack import NUMPY, TrainingPackage, guess_module, is_named_after, load_training_packages
from envcheck.host import peek
from envcheck.model.packages import Build, normalize_name, parse_requirement_name
from envcheck.model.stack import JobCode, JobImport, Stack, StackPackage
from envcheck.model.versions import is_older
from envcheck.probes.frameworks.installed import Site
from envcheck.probes.libraries import Loader, Process
from envcheck.probes.stack import first_use
from envcheck.probes.stack.compiled import CompiledProbe
from envcheck.probes.stack.contents import Contents
from envcheck.probes.stack.job import find_shadow, resolve_imports
from envcheck.probes.stack.modules import ModuleFinder

_EXTRA = re.compile(r"""\bextra *== *["']([^"']+)["']""")


class StackSurvey:
    """One look at the stack of an environment whose frameworks have been probed."""

    def __init__(
        self,
        site: Site,
        installed: Mapping[str, Contents],
        arch: str | None,
        job: JobCode,
        frameworks: Mapping[str, Build],
        processes: Mapping[str, Process],
        loader: Loader | None,
    ) -> None:
        self._site = site
        self._arch = arch
        self._job = job
        self._frameworks = frameworks
        self._processes = processes
        self._rows = load_training_packages(site.matrices)
        self._finder = ModuleFinder(site)
        self._compiled = CompiledProbe(site, self._finder, loader, self._is_carried)
        self._installed = installed
        self._requirements: dict[str, dict[str, str]] = {}

    def read_stack(self, linked_frameworks: Mapping[str, str], deadline: float) -> Stack:
        """Return the stack, or raise `TimeoutError`. `linked_frameworks` says what packages' binaries link to."""
        imports = resolve_imports(self._job, self._finder, self._installed)
        imported = {each.distribution for each in imports}
        candidates = [name for name in self._installed if not is_cuda_package(name)]
        frameworks = {name: self._find_framework(name) or linked_frameworks.get(name, "") for name in candidates}
        roots = [name for name in candidates if frameworks[name] or name in imported or self._is_declared_member(name)]
        members = self._add_required(roots)
        others = (self._installed[name] for name in candidates if name not in members)
        members |= self._add_required(contents.name for contents in others if self._compiled.uses_numpy(contents))
        packages = []
        for name in sorted(members.intersection(candidates)):
            if time.monotonic() > deadline:
                raise TimeoutError
            packages.append(self._read_package(self._installed[name], frameworks[name], name in imported))
        compiling = (word for row in self._rows.values() for word in row.started_by)
        script_compiles = any(word in self._job.text for word in compiling)
        job_folder = self._job.folder if imports else ""
        return Stack(self._add_importers(packages, imports), imports, script_compiles, job_folder)

    # Who belongs

    def _find_framework(self, name: str) -> str:
        """Return the installed framework that a package is built on, by its row or its metadata; "" for none."""
        if self._site.matrices.is_in_stack(name):
            row = self._site.matrices.extensions.get(name)
            return row.framework if row else ""
        required = map(find_installed_framework, self._get_requirements(name))
        if framework := next((each for each in required if each in self._frameworks), None):
            return framework
        has_models = name in self._rows and self._rows[name].main_names
        return self._extras_of_frameworks.get(self._find_framework_extra(name), "") if has_models else ""

    def _is_declared_member(self, name: str) -> bool:
        """Tell whether a package is in the stack by its name, or by what it requires."""
        if self._site.matrices.is_in_stack(name) or (name in self._rows and self._rows[name].main):
            return True
        return any(each == NUMPY or find_installed_framework(each) for each in self._get_requirements(name))

    def _add_required(self, names: Iterable[str]) -> set[str]:
        """Return the names with all that they require, directly or not."""
        found = set(names)
        pending = list(found)
        while pending:
            new = self._get_requirements(pending.pop()).keys() - found
            found |= new
            pending += new
        return found

    def _get_requirements(self, name: str) -> dict[str, str]:
        """Return the specifier of each requirement that counts here. NVIDIA's wheels are judged by their files."""
        if name not in self._requirements:
            specifiers: dict[str, str] = {}
            for line in self._installed[name].requirements if name in self._installed else ():
                required, specifier = self._parse_requirement(line)
                if required and required != name:
                    specifiers[required] = ",".join(filter(None, (specifiers.get(required), specifier)))
            self._requirements[name] = specifiers
        return self._requirements[name]

    def _parse_requirement(self, line: str) -> tuple[str, str]:
        """Return the name and the specifier of a line of Requires-Dist; no name if the line does not count.

        Of extras, only the lower bound on an installed framework counts, in the extra that is named after it.
        """
        extra = _EXTRA.search(line)
        if extra and extra[1] not in self._extras_of_frameworks:
            return "", ""
        name = parse_requirement_name(line)
        specifier = parse_specifier(line)
        if extra:
            if find_installed_framework(name) != self._extras_of_frameworks[extra[1]]:
                return "", ""
            specifier = ",".join(clause for clause in specifier.split(",") if clause.startswith(">"))
            if not specifier:
                return "", ""
            line = line.replace(extra[0], 'os_name != ""')  # the rest of the marker still counts
        if is_cuda_package(name) or not applies_to(line, self._site.os, self._arch, self._site.interpreter.version):
            return "", ""
        return name, specifier

    @cached_property
    def _extras_of_frameworks(self) -> dict[str, str]:
        """Each installed framework, by the names that an extra may have after it."""
        names: dict[str, str] = {}
        for name in self._frameworks:
            row = FRAMEWORKS[name]
            names |= dict.fromkeys((name, normalize_name(row.title), *row.aliases), name)
        return names

    # The facts of one package

    def _read_package(self, contents: Contents, built_on: str, is_imported: bool) -> StackPackage:
        """Collect the facts of one package: what it requires, what it lacks, and the faults that its files show."""
        name = contents.name
        row = self._rows.get(name) or TrainingPackage(distribution=name)
        requirements = self._get_requirements(name)
        framework = find_installed_framework(name)
        modules = (FRAMEWORKS[framework].package,) if framework else contents.modules
        package = StackPackage(
            name,
            contents.distribution.version,
            modules,
            framework=built_on,
            main=row.main or (is_imported and not framework),
            from_conda=contents.is_from_conda,
            requires=tuple(required + specifier for required, specifier in requirements.items()),
            framework_extra=self._find_framework_extra(name),
            absent=tuple(required for required in requirements if not self._is_provided(required)),
            shadow=find_shadow(modules, self._job, self._finder),
        )
        package = self._add_needs_at_first_use(package, row)
        # The frameworks and the extensions with a row have probes of their own.
        is_probed = find_framework(name) or name in self._site.matrices.extensions
        return package if is_probed else self._add_file_faults(package, contents, row)

    def _find_framework_extra(self, name: str) -> str:
        extras = (extra[1] for extra in map(_EXTRA.search, self._installed[name].requirements) if extra)
        return next((extra for extra in extras if extra in self._extras_of_frameworks), "")

    def _is_provided(self, required: str) -> bool:
        """Tell whether a requirement is installed: under its own name, or as a variant such as pillow-simd."""
        if required in self._site.distributions_by_name or find_framework(required) in self._frameworks:
            return True
        if required in self._site.matrices.extensions and not self._site.matrices.extensions[required].framework:
            return True  # images are slimmed by leaving Triton out, and PyTorch allows it
        if self._finder.find_module(guess_module(required, self._rows)):
            return True
        family = re.sub(r"-(cpu|gpu|cu\d+|binary|headless|nightly)$", "", required)
        variant = re.compile(rf"{family}(-(cpu|gpu|cu\d+|binary|headless|nightly|simd|base|core))?")
        return any(map(variant.fullmatch, self._site.distributions_by_name))

    def _add_needs_at_first_use(self, package: StackPackage, row: TrainingPackage) -> StackPackage:
        site = self._site
        if row.c_compilers and site.os == "linux" and package.modules and site.find_package(package.modules[0]):
            tools = first_use.find_missing_tools(row.c_compilers, site.interpreter, site.environ)
            package = replace(package, missing_tools=tools)
        if row.backend and not is_older(package.version, row.backend.since):
            backend = first_use.find_backend(row.backend, site.environ, self._finder, self._job)
            package = replace(package, backend=backend)
        return package

    def _add_file_faults(self, package: StackPackage, contents: Contents, row: TrainingPackage) -> StackPackage:
        """Add the first kind of fault that the package's files show, since it explains the later kinds."""
        if lost := contents.find_lost_files():
            return replace(package, lost_files=lost)
        if not contents.is_compiled or self._is_overwritten(contents):
            return package
        if target := self._compiled.find_other_target(contents, self._arch):
            return replace(package, built_for=target)
        # A job imports its framework too, which leaves libraries in the process for the others to use.
        framework = package.framework or next(iter(self._processes), "")
        missing = self._compiled.find_missing_libraries(
            contents, row.opens, self._frameworks.get(framework), self._processes.get(framework)
        )
        return replace(package, numpy_1_binary=self._compiled.find_numpy_1_binary(contents), missing_libraries=missing)

    def _is_overwritten(self, contents: Contents) -> bool:
        """Tell whether the largest binary on disk is that of another distribution, as with two builds of OpenCV."""
        for paths in contents.binary_groups[:1]:
            size = peek.read_size(os.path.join(contents.folder, paths[0]))
            if size != contents.binaries[paths[0]].size:
                others = (other.binaries.get(paths[0]) for other in self._installed.values() if other is not contents)
                return any(file and file.size == size for file in others)
        return False

    def _is_carried(self, file_name: str) -> bool:
        return file_name in self._carried_names

    @cached_property
    def _carried_names(self) -> set[str]:
        """The file names of all the binaries that are installed."""
        return {path.rpartition("/")[2] for contents in self._installed.values() for path in contents.binaries}

    # Whose import a fault will stop

    def _add_importers(self, packages: list[StackPackage], imports: tuple[JobImport, ...]) -> tuple[StackPackage, ...]:
        """Say for each faulty package whether a framework or a module of the job is certain to import it."""
        suspects = {package.name: package for package in packages if self._is_suspect(package)}
        starts = {FRAMEWORKS[name].package: build.distribution for name, build in self._frameworks.items()}
        starts |= {each.module: each.distribution for each in imports if each.distribution}
        for start, distribution in starts.items() if suspects else ():
            for name in self._add_required([distribution]) & suspects.keys():
                suspects[name] = self._add_importer(suspects[name], start)
        return tuple(suspects.get(package.name, package) for package in packages)

    def _is_suspect(self, package: StackPackage) -> bool:
        if package.absent or package.has_file_fault or package.shadow:
            return True
        requirements = self._get_requirements(package.name)
        for name in self._rows[package.name].enforces if package.name in self._rows else ():
            installed = self._site.get_distribution(name)
            if installed and not allows(requirements.get(name, ""), installed.version):
                return True
        return False

    def _add_importer(self, package: StackPackage, start: str) -> StackPackage:
        trace = self._finder.trace_import(start)
        if (trace.found | trace.unfound).isdisjoint(package.modules[:1]):
            return package
        stops_at = [name for name in package.absent if self._is_asked_for(name, trace.unfound)]
        return replace(package, imported_by=package.imported_by or start, stops_at=package.stops_at or tuple(stops_at))

    def _is_asked_for(self, distribution: str, modules: set[str]) -> bool:
        guess = guess_module(distribution, self._rows)
        return any(module == guess or is_named_after(module, distribution) for module in modules)
