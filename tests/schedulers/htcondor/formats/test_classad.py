"""Our own reading of ClassAd expressions, beside HTCondor's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd, Source, Unevaluable
from jobfit.schedulers.htcondor.formats.classad_syntax import literal

OTHERS = {"cpus": "4", "half": "0.5", "name": '"Sim"', "sizes": "{ 128,256 }", "inner": "[ a = 7 ]"}


def ad_with(expression):
    return Ad({name: Source(text) for name, text in {**OTHERS, "x": expression}.items()})


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - -4", 11),
        ("7 / 2 + -7 / 2 + 7 % 4", 3),
        ("MY.Cpus * 1.5e3", 6000.0),
        ("ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 2048)", 2048),
        ("MAX({ 1024,(Cpus + 1) * 1.25, Missing }) * 1024", 1 << 20),
        ("Missing ?: 3 + 1", 4),
        ("2 ?: 3 + 1", 3),
        ("TARGET.Memory / 2", None),
        ('Name == "SIM" && Name isnt "SIM" ? Sizes[1] : 0', 256),
        ("Missing > 1 || Inner.A == 7", True),
        ("quantize(129, {128})", 256),
        (r'"a\b \"c\""', 'a\\b "c"'),
    ],
)
def test_an_expression_has_its_value(expression, value):
    found = ad_with(expression).value("X")
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "expression",
    [
        "1 +",
        "X + 1",
        "1 / 0",
        "Name * 2",
        "time()",
        "(" * 5000 + "1" + ")" * 5000,
        "pow(9, 9999)",
        "error",
        "'",
    ],
    ids=lambda text: text[:12],
)
def test_what_cannot_be_evaluated_is_named(expression):
    with pytest.raises(Unevaluable, match="X cannot be evaluated"):
        ad_with(expression).value("X")


def test_references_that_multiply_are_given_up():
    ad = Ad({f"a{n}": Source(f"a{n + 1} + a{n + 1}") for n in range(60)} | {"a60": 1})
    with pytest.raises(Unevaluable, match="over 2,000 steps"):
        ad.value("a0")


@pytest.mark.parametrize("expression", ['"8G"', "true", "{1}", "1e300", 'real("nan")'])
def test_a_number_must_be_one(expression):
    with pytest.raises(BadAd, match=r"X is (not a number|out of range)"):
        ad_with(expression).number("X")


@given(st.text('0123456789.e+-*/%<>=!?:&|(){}[],;" xXMY\\', max_size=30))
def test_any_text_gives_a_value_or_a_named_fault(text):
    try:
        assert isinstance(ad_with(text).number("X"), int | None)
    except BadAd as fault:
        assert str(fault).startswith("X ")


def expressions():
    numbers = st.sampled_from(["0", "3", "128", "2.5", "Cpus", "Half", "Missing", "Inner.a", "Sizes[0]"])

    def larger(inner):
        forms = [
            "{} + {}",
            "{} - {}",
            "{} * {}",
            "({}) / ({})",
            "({} ?: {})",
            "{} ?: {}",
            "max({{{}, {}, 1}})",
        ]
        forms += ["(({}) < ({}) ? 5 : 6)", "(({}) =?= ({}) ? 5 : 6)", "ifThenElse({} > 2 && {} > 2, 1, 2)"]
        return st.builds(str.format, st.sampled_from(forms), inner, inner)

    return st.recursive(numbers, larger, max_leaves=6)


@given(expressions())
def test_values_are_htcondor_s_own(expression):
    classad = pytest.importorskip("classad2")
    theirs = classad.ClassAd(
        f"[{'; '.join(f'{k} = {v}' for k, v in OTHERS.items())}; x = {expression}]"
    ).eval("x")
    try:
        ours = ad_with(expression).value("x")
    except Unevaluable:
        assert "/" in expression  # By zero. Not knowing is safe, and a wrong value is not.
    else:
        assert ours == (None if theirs is classad.Value.Undefined else pytest.approx(theirs))


@given(st.text())
def test_text_stays_text(text):
    assert len(Ad({"x": Source(literal({"Advice": text}))}).record("x").text("Advice")) == len(text)
