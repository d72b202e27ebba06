"""The model against this machine's real loader, on generated trees of libraries."""

import os
import platform
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envcheck.model.facts import known
from envcheck.model.machine import System
from envcheck.model.packages import Interpreter
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import Load, LoadPlan, Open
from envcheck.probes.libraries import Loader, find_system_library
from tests.support.binaries import needs_cc, write_elf

pytestmark = [
    needs_cc,
    pytest.mark.skipif(
        platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc", reason="needs glibc on x86-64"
    ),
]

PROGRAM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { return puts(info->dlpi_name) < 0; }
int main(int count, char **words) {
    for (int i = 1; i < count; i++)
        if (!dlopen(words[i], RTLD_NOW)) return puts(dlerror()), 1;
    return dl_iterate_phdr(show, 0);
}
"""
NAMES = [f"libgenerated{number}.so.1" for number in range(5)]
SEARCHED = ["a", "b", "c", "work"]
FOLDERS = [*SEARCHED, "a/glibc-hwcaps/x86-64-v2", "lib64", "lib/x86_64-linux-gnu"]
ENTRIES = [
    "@/a",
    "@/b/",
    "@/c",
    "@/link",
    "@/absent",
    "@/$LIB",
    "$ORIGIN",
    "${ORIGIN}/../b",
    "$ORIGIN/../c",
    "",
    "../a",
]


def search_path(rng):
    return ":".join(rng.choices(ENTRIES, k=rng.randint(1, 4)))


def plant(root, rng):
    """Several copies of each name, with their own dependencies and search paths; a few cannot be loaded."""
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
        for name in (name for name in NAMES if rng.random() < (0.8 if folder in SEARCHED else 0.3)):
            path, fate = root / folder / name, rng.random()
            if fate < 0.06:
                path.symlink_to(rng.choice([name, "nowhere", root / "c" / name]))
            elif fate < 0.07:
                path.write_text("no library" * 100)
            else:
                tags = rng.choice([(), ("rpath",), ("rpath",), ("runpath",), ("rpath", "runpath")])
                write_elf(
                    path,
                    soname=rng.choice([name, name, name, name, "", rng.choice(NAMES)]),
                    needed=rng.sample(NAMES, rng.randint(0, 2)),
                    machine="aarch64" if fate > 0.92 else "x86_64",
                    **{tag: search_path(rng).replace("@", str(root)) for tag in tags},
                )
    (root / "link").symlink_to("b")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """With no search path, with an RPATH as conda's Python has, and with a RUNPATH; each run through a link."""
    top = tmp_path_factory.mktemp("ld").resolve()
    (top / "bin").mkdir()
    (top / "venv" / "bin").mkdir(parents=True)
    for name, tags in (("plain", ""), ("rpath", "disable"), ("runpath", "enable")):
        flags = [f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../tree/c:$ORIGIN/../tree/a"] if tags else []
        subprocess.run(["cc", "-o", top / "bin" / name, "-xc", "-", "-ldl", *flags], input=PROGRAM.encode(), check=True)
        (top / "venv" / "bin" / name).symlink_to(top / "bin" / name)
    return top


def this_system():
    with open("/proc/cpuinfo") as file:
        flags = tuple(file.read(8192).split())
    return System(os=known("linux", ""), glibc=known(platform.libc_ver()[1], ""), cpu_flags=known(flags, ""))


@given(st.randoms(use_true_random=True))
def test_the_same_files_load_in_the_same_order(programs, rng):
    root, program = programs / "tree", str(programs / "venv" / "bin" / rng.choice(["plain", "rpath", "runpath"]))
    shutil.rmtree(root, ignore_errors=True)
    plant(root, rng)
    environ = {"LD_LIBRARY_PATH": search_path(rng).replace("@", str(root))} if rng.random() < 0.8 else {}
    if rng.random() < 0.2:
        environ["LD_PRELOAD"] = write_elf(root / "preloaded.so", soname=rng.choice(NAMES))
    module = write_elf(
        root / "b" / "module.so", needed=rng.sample(NAMES, 2), **{rng.choice(["rpath", "runpath"]): "$ORIGIN"}
    )
    later = rng.choice(NAMES)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root / "work")
        real = subprocess.run([program, module, later], env=environ, capture_output=True, text=True, timeout=60)
        loaded = [os.path.realpath(line) for line in real.stdout.splitlines() if "/" in line or line in NAMES]
        with FileCache() as files:
            loader = Loader(files, Interpreter("3.11", program), this_system(), environ, (), deadline=0)
            process = loader.load(LoadPlan((Load(module), Open((later,), program))))

    if real.returncode:
        blamed = re.search(r"libgenerated\d\.so\.1", real.stdout)[0]
        assert blamed in [library.name for library in process.libraries], real.stdout
    else:
        assert process.libraries == ()
        predicted = [os.path.realpath(file.path) for file in process.linker.loaded_files[1:]]
        assert predicted == [path for path in loaded if "/ld-" not in path]


def test_a_system_library_is_the_one_that_the_loader_finds(programs):
    real = subprocess.run([programs / "bin" / "plain", "libm.so.6"], env={}, capture_output=True, text=True)
    assert find_system_library("libm.so.6", {}, System(arch=known("x86_64", ""))) == real.stdout.split()[-1]
    assert find_system_library("libgenerated0.so.1", {}, System()) is None
