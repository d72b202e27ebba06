"""A low `ulimit -n` must not hide a fault among many compiled packages."""

import errno
import os

import pytest

from envcheck.probes.extensions import ExtensionProbe
from tests.support import sites, stack

resource = pytest.importorskip("resource")


def test_many_binaries_are_read_with_few_descriptors(tmp_path):
    sites.torch(tmp_path)
    stack.add_package(tmp_path, "numpy", "2.1.0")
    for number in range(140):
        stack.add_compiled(tmp_path, f"plain{number}", requires=(), needed=["libc.so.6"])
    for name in ("first", "zlast"):
        stack.add_compiled(tmp_path, name, requires=("torch",), needed=["libc10.so", "libgone.so.1"])

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        packages = sites.inspect(tmp_path).stack.value.packages
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    missing = {package.name: [library.name for library in package.missing_libraries] for package in packages}
    assert missing["first"] == missing["zlast"] == ["libgone.so.1"]


def test_a_package_that_a_limit_kept_from_being_read_is_listed_with_the_reason(tmp_path, monkeypatch):
    def run_out_of_descriptors(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    sites.torch(tmp_path)
    stack.add_compiled(tmp_path, "unlisted", requires=("torch",))
    monkeypatch.setattr(ExtensionProbe, "inspect_distribution", run_out_of_descriptors)
    (build,) = sites.inspect(tmp_path).extensions
    assert build.name == "unlisted" and os.strerror(errno.EMFILE) in build.libraries.reason
