import json
import subprocess
import sys

import pytest

from jobfit.errors import JobfitError
from tests.support.history_files import jobfit


@pytest.fixture
def trace(tmp_path):
    """Two coflows into one port, which alone would take 3 s and 1 s."""
    (tmp_path / "trace").write_text("3 2\n1 0 1 0 1 2:375\n2 0 1 1 1 2:125\n")
    return tmp_path / "trace"


def simulate(*arguments):
    return json.loads(jobfit("coflow", "simulate", *arguments, "--json"))


@pytest.mark.parametrize(
    ("options", "seconds"),
    [("--policy fair", 3), ("--policy varys", 2.5), ("--policy varys,fair --port-gbps 10", 0.25), ("", 2.5)],
)
def test_json_leads_with_the_chosen_policy(trace, options, seconds):
    assert simulate(trace, *options.split())["mean_completion_seconds"] == pytest.approx(seconds)


def test_the_table_compares_policies(trace):
    lines = jobfit("coflow", "simulate", trace, "--policy", "fair", "--policy", "varys").splitlines()
    assert lines[:5] == [
        "trace: 2 coflows of 2 flows, 3 hosts at 1 Gbit/s",
        "",
        "policy  mean (s)  p95 (s)  gain on fair  gain on varys  bound (s)  mean/bound",
        "fair       3.000    3.900          0.0%         -20.0%      2.500        1.20",
        "varys      2.500    3.850         16.7%           0.0%      2.500        1.00",
    ]
    assert "not packets" in lines[-1]


def test_the_schedule_holds_rates_by_flow_and_names_stay_text(tmp_path):
    (tmp_path / "flows.csv").write_text(
        "coflow,arrival_seconds,source,destination,size_mb\n=1+1,10,a,c,375\nsort,11,b,c,125\n"
    )
    simulate(tmp_path / "flows.csv", "--policy", "fair,varys", "--schedule", tmp_path / "rates.csv")
    assert (tmp_path / "rates.csv").read_text().splitlines() == [
        "flow,coflow,source,destination,start_seconds,end_seconds,bytes_per_second",
        "1,'=1+1,a,c,10,11,125000000",
        "1,'=1+1,a,c,11,13,62500000",
        "2,sort,b,c,11,13,62500000",
        "1,'=1+1,a,c,13,14,125000000",
    ]


def test_the_workload_gives_intervals_and_a_plot(tmp_path):
    options = ["--coflows", 8, "--seeds", 2, "--load", "0.8,0.2"]
    result = simulate(*options, "--plot", tmp_path / "plot.svg")
    assert (result["policy"], result["load"], len(result["results"])) == ("learned", 0.8, 10)
    low, high = result["intervals"]["gain_over_fair"]
    assert low < result["gain_over_fair"] < high
    assert "Gain on fair sharing" in (tmp_path / "plot.svg").read_text()
    assert simulate(*options) == result != simulate(*options, "--seed", 2)


def test_traffic_of_no_bytes_has_no_ratios(tmp_path):
    (tmp_path / "trace").write_text("2 1\n1 0 1 0 1 1:0\n")
    result = simulate(tmp_path / "trace", "--plot", tmp_path / "plot.html", "--schedule", tmp_path / "r.csv")
    assert result["mean_completion_seconds"] == 0
    assert result["gain_over_fair"] is result["ratio_to_lower_bound"] is None
    assert "lower bound" in (tmp_path / "plot.html").read_text()


def test_a_trained_policy_is_used(tmp_path):
    jobfit("coflow", "train", "-o", tmp_path / "policy.json", "--iterations", 1, "--hosts", 4, "--seed", 5)
    assert json.loads((tmp_path / "policy.json").read_text())["training"]["seed"] == 5
    options = ["--policy", "learned", "--coflows", 20, "--seeds", 1, "--load", 0.8]
    assert simulate(*options, "--model", tmp_path / "policy.json") != simulate(*options)


def test_the_learned_policy_needs_no_extra(trace):
    script = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, sklearn=None);"
        "from jobfit.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "coflow", "simulate", trace, "--policy", "learned", "--json"]
    assert json.loads(subprocess.check_output(command))["mean_completion_seconds"] == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("TRACE --policy best", "no policy 'best'; there are fair, pfabric"),
        ("TRACE --port-gbps 0", "--port-gbps 0 is not from"),
        ("TRACE --tick nan", "--tick nan is not from"),
        ("TRACE --seed 0", "take no FILE"),
        ("TRACE --schedule TRACE", "also uses it"),
        ("TRACE --schedule rates.xls", "a schedule's name ends in"),
        ("TRACE --plot plot.gif", "a picture's name ends in"),
        ("TRACE --model TRACE", "is not a policy"),
        ("TRACE --model TRACE --policy fair", "--model is for the learned policy"),
        ("--load 80%", "is not a list such as"),
    ],
)
def test_bad_options_are_refused(trace, options, message):
    with pytest.raises(JobfitError, match=message):
        simulate(*(trace if word == "TRACE" else word for word in options.split()))
