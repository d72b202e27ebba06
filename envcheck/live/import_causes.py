"""Name the cause of a failed import: from its traceback and the RECORDs, both packages and the name that is missing."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from envcheck import logs
from envcheck.catalog.codes import has_trait
from envcheck.catalog.stack import NUMPY, find_moved_name
from envcheck.catalog.wording import format_list
from envcheck.host import children
from envcheck.host.excerpts import cut_end
from envcheck.live.failures import describe_exit
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Severity
from envcheck.model.observations import Symptom
from envcheck.model.stack import STACK_IMPORT
from envcheck.probes import records
from envcheck.probes.stack.contents import Contents
from envcheck.rules.context import RuleContext
from envcheck.rules.job_imports import describe_place
from envcheck.rules.stack_requirements import list_unmet_requirements

_LONGEST_QUOTE = 300
# How Python and NumPy say that something is not there. The groups, joined by a dot, are its full name.
_NO_MODULE = re.compile(r"^\w+Error: No module named '?([\w.]+)")
_NO_NAME = (
    re.compile(r"^ImportError: cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"^AttributeError: module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"^AttributeError: `(?P<module>np)\.(?P<name>\w+)` was removed"),
)
_NO_ATTRIBUTE = re.compile(r"^AttributeError: .* has no attribute '(\w+)'")
_NUMPY_REFUSED = re.compile(
    r"numpy\.\w+ size changed|numpy\.\w+\.\w+ failed to import|_ARRAY_API not found|compiled using NumPy"
    r"|compiled against (?:NumPy C-)?A[BP]I version|(?:needs|requires) NumPy\b",
    re.IGNORECASE,
)
_PACKAGE_CODES: tuple[Code, ...] = ("package-missing", "package-version-mismatch")


class ImportRequest(Struct, frozen=True):
    """One import to try. `import_script` reads these fields."""

    module: str
    distribution: str
    is_job: bool  # the job is known to import it
    names: tuple[str, ...]  # to take from it
    optional_names: tuple[str, ...]  # to take from it, if this release offers them
    after: str  # a module to import first
    folder: str  # to put first on sys.path


class RaisedError(Struct, frozen=True):
    text: str  # its type and message
    files: list[str]  # of its traceback, the outermost first
    owner: str  # the class that lacks an attribute


class ImportRun(Struct, frozen=True):
    request: ImportRequest
    outcome: Literal["ok", "failed", "crash", "hang"]
    errors: list[RaisedError]  # the likeliest cause first
    process: children.ChildResult


class _Cause(Struct, frozen=True):
    code: Code
    user: str  # the distribution whose code failed; empty for the job's own
    provider: str  # the one that lacks what the user wants; empty if none is installed
    name: str  # what is missing, in full


class ImportExplainer:
    """Turns failed imports into symptoms. One that the files had shown already joins that finding."""

    def __init__(self, context: RuleContext, predicted: Sequence[Finding], timeout: float) -> None:
        self._context = context
        self._predicted = [finding for finding in predicted if finding.severity != "info"]
        self._timeout = timeout

    def explain_failures(self, runs: Sequence[ImportRun]) -> list[Symptom]:
        """Return one symptom for each cause, however many imports it stops."""
        symptoms: dict[tuple[Code, str], Symptom] = {}
        stopped: dict[tuple[Code, str], list[str]] = {}
        for run in runs:
            if run.outcome != "ok":
                symptom = self._explain(run)
                key = (symptom.code, symptom.subject)
                symptoms.setdefault(key, symptom)
                stopped.setdefault(key, []).append(run.request.module)
        for key, (_, *others) in stopped.items():
            if others:
                line = f"it also stops the import of {format_list(others)}"
                symptoms[key] = replace(symptoms[key], evidence=(*symptoms[key].evidence, line))
        return list(symptoms.values())

    def _explain(self, run: ImportRun) -> Symptom:
        """Return the symptom of one failed import. It is an error only if the job is known to make that import.

        The first explanation that applies is taken: a file that hides a package, a finding from the files, a cause
        in the traceback, a known message in the output, or else a general symptom.
        """
        severity: Severity = "error" if run.request.is_job else "warning"
        involved = self._list_involved(run)
        cause, error = self._find_cause(run)
        seen = self._describe_outcome(run, error)
        if hiding := self._explain_by_shadow(run, cause, severity, seen):
            return hiding
        if prediction := self._find_prediction(cause, involved):
            return Symptom(
                prediction.code, prediction.message, prediction.subject, severity, (seen,), tags=(STACK_IMPORT,)
            )
        if cause:
            return self._make_symptom(cause, run, severity, seen)
        if known := self._recognise_output(run):
            is_gpu_missing = self._context.nvidia_absent and has_trait(known.code, "driver-fault")
            severity = "info" if is_gpu_missing and not run.request.is_job else severity
            return self._name_packages_in(replace(known, severity=severity), run, involved, seen)
        return self._make_general_symptom(run, involved, severity, seen)

    def _explain_by_shadow(self, run: ImportRun, cause: _Cause | None, severity: Severity, seen: str) -> Symptom | None:
        """Return the symptom of a file beside the script that hides a package, if it lacks a name or itself failed."""
        files = [file for error in run.errors for file in error.files]
        for package in self._context.stack.values():
            shadow = package.shadow
            if shadow is None or not run.request.folder:
                continue
            lacks_name = cause is not None and cause.provider == package.name
            has_failed = any(file == shadow.path or file.startswith(shadow.path + os.sep) for file in files)
            if lacks_name or (has_failed and not shadow.deliberate):
                message = f"{package.title} is hidden by {shadow.path}"
                return Symptom("package-missing", message, package.name, severity, (seen,), tags=(STACK_IMPORT,))
        return None

    def _name_packages_in(self, known: Symptom, run: ImportRun, involved: list[str], seen: str) -> Symptom:
        """Add to a cause from the output what only the traceback and the RECORDs tell: whose fault it is."""
        imported = self._name_package(run.request.distribution) or run.request.module
        innermost = next(iter(involved), run.request.module)
        known = replace(
            known,
            message=f"{imported} cannot be imported: {known.message}",
            subject=innermost if known.code in _PACKAGE_CODES else known.subject or innermost,
            evidence=(*known.evidence, seen, *self._describe_path(involved)),
            location=None,
            tags=(*known.tags, STACK_IMPORT),
        )
        if known.code != "package-version-mismatch" or len(involved) < 2:
            return known
        values = {**known.values, "provider": involved[0], "user": involved[1], "name": ""}
        return replace(known, advice=(STACK_IMPORT,), values=values)

    def _describe_path(self, involved: list[str]) -> list[str]:
        """Return a line of evidence if a traceback has several packages."""
        if len(involved) < 2:
            return []
        return [f"the traceback passes through {format_list(map(self._name_package, reversed(involved)))}"]

    def _make_general_symptom(self, run: ImportRun, involved: list[str], severity: Severity, seen: str) -> Symptom:
        """Make the symptom of a failure with no known cause. A slow import may be sound, so it never fails a run."""
        if run.outcome == "hang":
            return Symptom("live-check-failed", seen, run.request.module, "warning", tags=(STACK_IMPORT,))
        user = involved[0] if involved else ""
        message = f"{self._name_package(user) if user else run.request.module} cannot be imported"
        evidence = (seen, *self._describe_path(involved))
        symptom = Symptom("live-check-failed", message, user or run.request.module, severity, evidence)
        return replace(symptom, advice=(STACK_IMPORT,), values={"user": user}, tags=(STACK_IMPORT,))

    def _describe_outcome(self, run: ImportRun, error: RaisedError | None) -> str:
        start = f"`import {run.request.module}`"
        if error:
            return f"{start} failed with {cut_end(' '.join(error.text.split()), _LONGEST_QUOTE)}"
        if run.outcome == "hang":
            return f"{start} had not finished after {self._timeout:g} seconds"
        return f"{start} {describe_exit(run.process.status or 0)}"

    def _recognise_output(self, run: ImportRun) -> Symptom | None:
        if run.outcome == "hang":
            return None
        output = run.process.stderr.decode("utf-8", "replace")
        name = f"the import of {run.request.module}"
        symptoms, _ = logs.find_symptoms(output, name, self._context.matrices, self._context.snapshot, numbered=False)
        return next((symptom for symptom in symptoms if symptom.severity == "error"), None)

    # The cause in the traceback

    def _find_cause(self, run: ImportRun) -> tuple[_Cause | None, RaisedError | None]:
        """Return the first cause that one of the exceptions shows, with that exception; or else the first of them."""
        for error in run.errors:
            if cause := self._parse_cause(error):
                return cause, error
        return None, next(iter(run.errors), None)

    def _parse_cause(self, error: RaisedError) -> _Cause | None:
        """Return the missing name or refused NumPy that an exception shows, with the packages involved, or None."""
        users = [owner for owner in map(self._find_file_owner, reversed(error.files)) if owner]
        if _NUMPY_REFUSED.search(error.text):
            return _Cause("numpy-abi-mismatch", next((user for user in users if user != NUMPY), ""), NUMPY, "")
        name = _parse_missing_name(error)
        if not name:
            return None
        provider = self._find_module_owner(name)
        if provider:
            # A module's own `__getattr__` may raise the error. Any other failure within one package is its own.
            skips_provider = error.text.startswith("AttributeError")
            user = next((user for user in users if user != provider or not skips_provider), "")
            return _Cause("package-missing" if user == provider else "package-version-mismatch", user, provider, name)
        return _Cause("package-missing", next(iter(users), ""), "", name) if _NO_MODULE.match(error.text) else None

    def _make_symptom(self, cause: _Cause, run: ImportRun, severity: Severity, seen: str) -> Symptom:
        """Put a cause from the traceback into words. `seen` says how the import ended, and is the first evidence."""
        user = self._name_package(cause.user) if cause.user else "the job"
        provider = self._name_package(cause.provider)
        evidence = [seen, describe_place(self._context, cause.provider), describe_place(self._context, cause.user)]
        if cause.code == "numpy-abi-mismatch":
            message = f"{user} refuses {provider}"
        elif cause.user and cause.user == cause.provider:
            message = f"{user} lacks its own {cause.name}, so its files are incomplete or of two releases"
        elif cause.provider:
            message = f"{user} uses {cause.name}, which {provider} does not have"
        else:
            message = f"{user} imports {cause.name}, which is not installed"
            moved = find_moved_name(cause.name, self._context.matrices)
            if moved and moved.distribution in self._context.distributions:
                evidence.append(f"{self._name_package(moved.distribution)} no longer provides it")
        return Symptom(
            cause.code,
            message,
            cause.user or cause.provider or run.request.module,
            severity,
            tuple(dict.fromkeys(filter(None, evidence))),
            advice=(STACK_IMPORT,),
            values={"user": cause.user, "provider": cause.provider, "name": cause.name},
            tags=(STACK_IMPORT,),
        )

    def _find_prediction(self, cause: _Cause | None, involved: list[str]) -> Finding | None:
        """Return the finding from files that explains a failure: one about the packages where it happened."""
        suspects = [cause.provider, cause.user] if cause else involved
        for name in filter(None, suspects):
            for finding in self._predicted:
                if finding.subject == name and (cause is None or self._may_explain(finding, cause)):
                    return finding
        return None

    def _may_explain(self, finding: Finding, cause: _Cause) -> bool:
        """Tell whether a finding is about the same fault: broken files, or a bound on the very package that failed."""
        package = self._context.stack.get(finding.subject)
        if finding.code not in _PACKAGE_CODES:
            return finding.code == cause.code or finding.subject == cause.provider or cause.user == cause.provider
        if package is None or package.lost_files or package.backend:
            return True
        if finding.subject != cause.user:
            return False
        if not cause.provider:
            return finding.code == "package-missing"
        unmet = (each for each in list_unmet_requirements(self._context) if each.dependent is package)
        is_bound_broken = any(each.name == cause.provider for each in unmet)
        return is_bound_broken or self._context.matrices.is_in_stack(package.name)

    # Who installed what

    def _list_involved(self, run: ImportRun) -> list[str]:
        """Return the distributions in the tracebacks, the innermost first."""
        files = [file for error in run.errors for file in reversed(error.files)]
        return list(dict.fromkeys(filter(None, [*map(self._find_file_owner, files), run.request.distribution])))

    @cached_property
    def _installed(self) -> list[Contents]:
        """The distributions in import order."""
        listed = self._context.packages.distributions.value or ()
        return [Contents(each) for each in listed if not records.is_conda_record(each)]

    def _find_file_owner(self, path: str) -> str:
        """Name the distribution whose RECORD has a file's package, or whose editable source does."""
        for contents in self._installed:
            if path.startswith(contents.folder + os.sep):
                relative = path.removeprefix(contents.folder + os.sep).replace(os.sep, "/")
                if _has_module(contents, relative.replace("/", ".")):
                    return contents.name
        sources = (each for each in self._installed if each.editable_source and "site-packages" not in path)
        return next((each.name for each in sources if path.startswith(each.editable_source + os.sep)), "")

    def _find_module_owner(self, name: str) -> str:
        """Name the distribution that has the package in which a dotted name was looked for."""
        parent = name.rpartition(".")[0]
        return next((contents.name for contents in self._installed if parent and _has_module(contents, parent)), "")

    def _name_package(self, name: str) -> str:
        installed = self._context.distributions.get(name)
        return f"{name} {installed.version}" if installed else name


def _has_module(contents: Contents, dotted: str) -> bool:
    return any(f"{dotted}.".startswith(f"{module}.") for module in contents.modules)


def _parse_missing_name(error: RaisedError) -> str:
    """Return the full name of the module or attribute that an exception says is missing, or ""."""
    if found := _NO_MODULE.match(error.text):
        return found[1]
    for pattern in _NO_NAME:
        if found := pattern.match(error.text):
            module = NUMPY if found["module"] == "np" else found["module"]
            return f"{module}.{found['name']}"
    found = _NO_ATTRIBUTE.match(error.text)
    return f"{error.owner}.{found[1]}" if found and error.owner else ""
