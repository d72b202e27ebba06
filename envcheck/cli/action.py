"""The last step of the GitHub Action (action.yml): its inputs become `envcheck run`, and the report its summary."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from envcheck.model.errors import InputError
from envcheck.reports import saved


def arguments(environ: Mapping[str, str]) -> list[str]:
    def given(name: str) -> str:
        return environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()

    if given("check") not in ("pins", "installed"):
        raise InputError(f"the input `check` is {given('check')!r}; write pins or installed")
    words = ["--pins"] if given("check") == "pins" else []
    words += [f"--{name}={given(name)}" for name in ("lock", "python", "config", "fail-on") if given(name)]
    words += [f"--target={name.strip()}" for name in given("targets").splitlines() if name.strip()]
    try:
        return words + shlex.split(given("args"))
    except ValueError as error:
        raise InputError(f"the input `args` cannot be split: {error}") from error


def main() -> int:
    try:
        words = arguments(os.environ)
    except InputError as error:
        print(f"envcheck: {error}", file=sys.stderr)
        return 2
    folder = Path(tempfile.mkdtemp(prefix="envcheck-", dir=os.environ.get("RUNNER_TEMP")))
    summary, report = folder / "report.md", folder / "report.json"
    command = [sys.executable, "-I", "-m", "envcheck", "run", "--format=github", "-o", summary, "-o", report, *words]
    status = subprocess.run(list(map(str, command)), check=False).returncode
    if report.exists():
        _append("GITHUB_STEP_SUMMARY", summary.read_text(encoding="utf-8"))
        _append("GITHUB_OUTPUT", f"status={saved.load(report).status}\nreport={report}\n")
    return status


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
