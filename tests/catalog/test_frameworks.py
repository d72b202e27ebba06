import pytest
from hypothesis import given
from hypothesis import strategies as st

from envcheck.catalog.frameworks import FRAMEWORKS, find_installed_framework, is_in_built_in_stack


@pytest.mark.parametrize("name", FRAMEWORKS)
@given(data=st.data())
def test_every_name_that_a_frameworks_patterns_allow_is_recognised(name, data):
    """A pattern is tried only on names with the framework's name or one of its `other-name-words`."""
    row = FRAMEWORKS[name]
    distribution = data.draw(st.from_regex(row.distributions, fullmatch=True))
    assert find_installed_framework(distribution) == name
    if row.parts:
        assert is_in_built_in_stack(data.draw(st.from_regex(row.parts, fullmatch=True)))


@pytest.mark.parametrize("distribution", ["pytorch-lightning", "tensorflow-datasets", "jaxtyping", "numpy", ""])
def test_a_name_that_only_contains_a_frameworks_name_is_no_framework(distribution):
    assert find_installed_framework(distribution) is None
