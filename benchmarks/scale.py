"""`envcheck run` on the usual machine and on one of ten times the size. Linux only.

    python benchmarks/scale.py ENVIRONMENT [--rounds 11]

ENVIRONMENT has a framework. Further distributions come through PYTHONPATH.
"""

import argparse
import tempfile
from pathlib import Path

from measure import ENVCHECK, Contender, compare, simulated_machine

SIZES = ((300, 6, 20), (3000, 64, 200))  # distributions, GPUs, folders on the search path


def machine(folder: Path, distributions: int, gpus: int, folders: int) -> dict[str, str]:
    environ = simulated_machine(folder / "driver", gpus)
    for number in range(distributions):
        name = f"package{number}"
        (folder / "site" / name).mkdir(parents=True)
        metadata = folder / "site" / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "RECORD").write_text(f"{name}/__init__.py,,\n")
    search = [folder / f"lib{number}" for number in range(folders)]
    for entry in search:
        entry.mkdir()
        for number in range(20):
            (entry / f"libother{number}.so.1").touch()
    path = ":".join([*map(str, search), environ["LD_LIBRARY_PATH"]])
    return environ | {"PYTHONPATH": str(folder / "site"), "LD_LIBRARY_PATH": path}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("environment", type=Path)
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    command = [ENVCHECK, "run", "--python", args.environment.absolute(), "--require-gpu"]
    with tempfile.TemporaryDirectory() as folder:
        label = "{} distributions, {} GPUs, {} folders".format
        compare(
            [Contender(label(*size), command, machine(Path(folder, str(size[0])), *size)) for size in SIZES],
            args.rounds,
        )


if __name__ == "__main__":
    main()
