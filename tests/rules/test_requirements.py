from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from envcheck.rules.requirements import allows


def versions(shortest=1):
    return st.lists(st.sampled_from(["0", "1", "2", "10"]), min_size=shortest, max_size=3).map(".".join)


CLAUSES = st.one_of(
    st.builds("{}{}".format, st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "> ", ">= "]), versions()),
    st.builds("{}{}.*".format, st.sampled_from(["==", "!="]), versions()),
    st.builds("~={}".format, versions(shortest=2)),
)


@given(st.lists(CLAUSES, max_size=3).map(",".join), st.lists(versions(), min_size=10))
def test_it_agrees_with_packaging(specifier, candidates):
    assert [allows(specifier, each) for each in candidates] == [each in SpecifierSet(specifier) for each in candidates]


def test_labels_are_left_out():
    assert allows("==2.5.1+cu121", "2.5.1+cpu")
    assert allows(">=2.5.0rc1,<2.6.dev0", "2.5.0a0+nv24.10")
    assert not allows("===2.5.1", "2.6")
