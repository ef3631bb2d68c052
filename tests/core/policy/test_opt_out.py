import pytest

from jobfit.core.policy.opt_out import word_in_comment


@pytest.mark.parametrize(
    ("comment", "word"),
    [
        ("rule_align", None),
        ("myjobfit=off", None),
        ("run 7, JobFit=OFF", "off"),
        ("jobfit=offline", "offline"),
        ("jobfit=retry jobfit=never", "never"),
    ],
)
def test_the_word_in_a_comment(comment, word):
    assert word_in_comment(comment) == word
