import random
import string
from collections import Counter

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
        (("smk-sort-sample=liver",), ("smk-sort-sample=lung,lane=2",), True),
        (("smk-bowtie1-sample=a",), ("smk-bowtie2-sample=a",), False),
        (("snakejob.bowtie1.7.sh",), ("snakejob.bowtie2.7.sh",), False),
        (("align_3fa9c0d",), ("sort_3fa9c0d",), False),
        (("job-xK9fQ2Zp7LmA-sort",), ("job-xK9fQ2Zp7LmA-call",), False),
        (("qc_Zx-8kQ_w3JpT",), ("md_Zx-8kQ_w3JpT",), False),
    ],
)
def test_siblings_share_a_name_family(one, other, alike):
    assert (name_family(*one) == name_family(*other)) == alike


HEX, BASE32 = string.hexdigits[:16], string.ascii_lowercase + "234567"
BASE36, BASE62 = string.digits + string.ascii_lowercase, string.digits + string.ascii_letters


def share_in_largest_family(template, alphabet, length):
    chance = random.Random(0)
    names = (template.format("".join(chance.choices(alphabet, k=length))) for _ in range(300))
    return Counter(map(name_family, names)).most_common(1)[0][1] / 300


@pytest.mark.parametrize("template", ["align_{}", "{}", "job-{}-sort", "run.{}.sh"])
@pytest.mark.parametrize(
    "alphabet, length, share",
    [
        *((HEX, length, 1) for length in (6, 7, 8, 40)),
        (HEX.upper(), 8, 1),
        (BASE62, 22, 0.99),
        (BASE62, 8, 0.95),
        (BASE36, 8, 0.8),
        (BASE36, 25, 0.98),
        (BASE32, 16, 0.9),
        (BASE32, 26, 0.98),
        (BASE32.upper(), 26, 0.98),
    ],
)
def test_names_that_differ_by_a_hash_make_one_family(template, alphabet, length, share):
    assert share_in_largest_family(template, alphabet, length) >= share


@pytest.mark.parametrize(
    "template, alphabet, length, share",
    [
        ("tmp{}.sh", BASE36 + "_", 8, 1),
        ("tmp.{}", BASE62, 10, 1),
        ("nf-{}", HEX, 32, 1),
        ("run{}", HEX, 32, 1),
        ("align_{}", BASE62 + "-_", 22, 0.9),
        ("align_{}==", BASE62 + "+/", 22, 0.9),
        ("{}", BASE62 + "-_", 22, 0.9),
        ("{}=", BASE62 + "+/", 43, 0.9),
    ],
)
def test_so_do_temporary_names_and_base64(template, alphabet, length, share):
    assert share_in_largest_family(template, alphabet, length) >= share


@given(st.uuids())
def test_a_uuid_is_dropped_in_either_case(key):
    assert name_family(f"align_{key}") == name_family(f"align_{str(key).upper()}") == "align_#"


@pytest.mark.parametrize(
    "name",
    [
        "align_GRCh38",
        "bam2fq",
        "mesh100steps2000",
        "appbbfb",
        "run_HaplotypeCaller",
        "my_PCA_on_SNPs",
        "lstm_xgboost",
        "GROMACS_NPT",
        "cp2k_md",
        "sim500ns",
        "LAMMPS_ChIPseq",
        "H2O_MD_NPT_300K",
        "alphafold_deepvariant",
    ],
)
def test_words_are_not_taken_for_hashes(name):
    assert name_family(name).replace("#", "") == name.translate(dict.fromkeys(map(ord, string.digits)))


@given(st.text(), st.none() | st.text())
def test_keys_are_short_and_never_shared_between_users(name, comment):
    ours, theirs = (
        group_keys(Request(user=user, name=name * 300, comment=comment)) for user in ("ada", "bo")
    )
    assert not set(ours) & set(theirs)
    assert max(map(len, ours)) < 250
