import json

import pytest

from envcheck.model.packages import Overlap
from envcheck.probes import records
from envcheck.probes.overlaps import find_overlaps
from tests.support import sites
from tests.support.sites import elf, inspect, install, nvidia
from tests.support.trees import write_tree


def overlaps(site, **arguments):
    return inspect(site, **arguments).overlaps.value


def test_two_flavours_of_a_framework(site):
    install(site, "paddlepaddle-gpu", "2.6.2", {"paddle/base/libpaddle.so": "gpu build", "paddle/nn.py": "same"})
    install(site, "paddlepaddle", "2.6.2", {"paddle/base/libpaddle.so": "cpu", "paddle/nn.py": "same"})
    pins = ("paddlepaddle==2.6.2", "paddlepaddle-gpu==2.6.2")
    assert overlaps(site) == (Overlap("paddle/base", pins, "paddlepaddle==2.6.2", 1),)


def test_equal_files_an_empty_wheel_or_another_folder_are_no_overlap(site, tmp_path):
    install(site, "tensorflow", "2.10.1", {"tensorflow/lib.so": "same"})
    install(site, "tensorflow-gpu", "2.10.1", {"tensorflow/lib.so": "same"})
    install(site, "tensorflow-cpu", "2.10.1", {})
    install(tmp_path / "user", "tensorflow", "2.9.0", {"tensorflow/lib.so": "other"})
    assert inspect(tmp_path / "user", site).overlaps.value == ()


def test_wheels_for_two_cudas_that_share_only_headers(site):
    for line in ("11", "12"):
        files = {f"lib/libcublas.so.{line}": line, "include/cublas.h": line * 9, "__init__.py": f"# {line}"}
        install(site, f"nvidia-cublas-cu{line}", line, {f"nvidia/cublas/{k}": v for k, v in files.items()})
    assert overlaps(site) == ()


@pytest.mark.parametrize(("order", "found"), [(("cu13", "cu12"), 1), (("cu12", "cu13"), 0)])
def test_a_wheel_that_was_written_over_matters_if_something_needs_it(site, order, found):
    sites.torch(site, requires=["nvidia-cudnn-cu13==9.24.0.43"])
    for line in order:
        nvidia(site, "cudnn", "libcudnn.so.9", line=line, rodata=bytes(int(line[2:]) * 8))
    assert [overlap.folder for overlap in overlaps(site)] == ["nvidia/cudnn/lib"] * found


@pytest.mark.parametrize(("left_over", "found"), [({}, 0), ({"numpy/core/_umath.so": "old"}, 1)])
def test_a_second_record_of_one_name_matters_if_its_binaries_are_still_there(site, left_over, found):
    install(site, "numpy", "1.26.4", {"numpy/__init__.py": "old", **left_over})
    install(site, "numpy", "2.2.6", {"numpy/__init__.py": "newer"})
    assert len(overlaps(site)) == found


@pytest.mark.parametrize(("clean", "found"), [(True, []), (False, [("torch==2.5.1", "torch==2.1.0")])])
def test_pip_over_conda(tmp_path, clean, found):
    inside = "lib/python3.11/site-packages"
    sizes = {"torch-2.1.0.dist-info/RECORD": 1, "torch/version.py": 1, "torch/lib/libold.so": 3}
    paths = [{"_path": f"{inside}/{path}", "size_in_bytes": size} for path, size in sizes.items()]
    record = {"files": [each["_path"] for each in paths], "paths_data": {"paths": paths}}
    write_tree(tmp_path, {"conda-meta/pytorch-2.1.0-cpu_0.json": json.dumps(record)})
    sites.torch(tmp_path / inside)
    write_tree(tmp_path / inside, {} if clean else {"torch/lib/libold.so": "old"})
    assert [overlap.distributions for overlap in overlaps(tmp_path / inside, prefix=tmp_path)] == found


def test_no_record_of_the_stack_is_read_on_the_usual_path(site, monkeypatch):
    sites.torch(site)
    install(site, "torchvision", "0.20.1", {"torchvision/__init__.py": "#", "torchvision/_C.so": elf()})
    read = []
    monkeypatch.setattr(records, "read_files", lambda distribution, *_: read.append(distribution.name) or {})
    distributions = sites.inspect(site).distributions.value
    assert "torchvision" not in read  # the library search reads the others, for the owners of their files
    read.clear()
    assert (find_overlaps(distributions, sites.MATRICES), read) == ((), [])


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r\r\n", b"\r"])
def test_the_line_ends_of_a_record_do_not_matter(site, line_end):
    install(site, "paddlepaddle-gpu", "2.6.2", {"paddle/nn.py": "same", "paddle/base/libpaddle.so": "gpu build"})
    install(site, "paddlepaddle", "2.6.2", {"paddle/nn.py": "same", "paddle/base/libpaddle.so": "cpu"})
    with_newlines = overlaps(site)
    for record in site.glob("*.dist-info/RECORD"):
        record.write_bytes(record.read_bytes().replace(b"\n", line_end))
    assert overlaps(site) == with_newlines != ()
