import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.family import group_keys, name_family
from jobfit.core.records.request import Request

RUN_A, RUN_B = "0a1b2c3d-1111-4222-8333-abcdefabcdef", "ffffffff-aaaa-4bbb-8ccc-012345678901"


@pytest.mark.parametrize(
    "one, other, alike",
    [
        (("sweep_17",), ("sweep_203",), True),
        (("cromwell_3fa9c0d2_align",), ("cromwell_77be01aa_align",), True),
        (("nf-MAG:BUSCO_(SPAdes-1.fa)",), ("nf-MAG:BUSCO_(MEGAHIT)",), True),
        (("nf-ALIGN (a b)",), ("nf-ALIGN",), True),
        ((RUN_A, "rule_sort_wildcards_s1"), (RUN_B, "rule_sort_wildcards_other"), True),
        ((RUN_A, "rule_sort_wildcards_s1"), (RUN_A, "rule_call_wildcards_s1"), False),
        (("nf-BOWTIE1_(a)",), ("nf-BOWTIE2_(a)",), False),
        (("executable-3",), ("executable-30",), False),
        (("align",), ("assemble",), False),
    ],
)
def test_siblings_share_a_name_family(one, other, alike):
    assert (name_family(*one) == name_family(*other)) == alike


@given(st.text(), st.none() | st.text())
def test_keys_are_short_and_never_shared_between_users(name, comment):
    ours, theirs = (
        group_keys(Request(user=user, name=name * 300, comment=comment)) for user in ("ada", "bo")
    )
    assert not set(ours) & set(theirs)
    assert max(map(len, ours)) < 250
