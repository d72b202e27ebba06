"""Run envcheck as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
COMMAND = [sys.executable, "-m", "envcheck"]


def envcheck(*arguments, cwd=None, environ=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | options
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, env=os.environ | (environ or {}), encoding="utf-8", timeout=120, **options)


def report(*arguments, **options):
    done = envcheck("run", "--format", "json", *arguments, **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout) | {"exit": done.returncode}


def alarms(result):
    return [found["code"] for found in result["findings"] if found["severity"] != "info"]
