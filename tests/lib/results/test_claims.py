import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi, norm, zscore

from finet import Results
from finet.config.profile import Profile
from finet.report.tables import score_table
from finet.results.claims import comparisons, judge
from finet.results.intervals import Sample
from finet.results.runs import KEYS
from finet.transfer.scores import bootstrap

HEADLINE = "SpeFiNet-BUCBAM beats SpeNet"


def simulated(skills, seeds=3, draw=0, seed_noise=0.01):
    """Methods that get an image right when their skill, shaken by seed and by image, exceeds its
    difficulty.
    """
    rng, rows, replicates = np.random.default_rng(draw), [], []
    for target, count in [("A", 300), ("B", 400)]:
        difficulty = rng.random(count)
        for (method, skill), seed in (
            (item, seed) for item in skills.items() for seed in range(seeds)
        ):
            right = difficulty + rng.normal(0, 0.1, count) < skill + rng.normal(0, seed_noise)
            rows.append(
                ("main", method, target, seed, "accuracy", 100 * right.mean(), None, 1, 50.0)
            )
            replicates.append(100 * bootstrap(np.ones(count, int), right.astype(int)))
    profile = Profile(name="simulated", settings={"main": {"source": "S", "targets": ["A", "B"]}})
    scores = pd.DataFrame(rows, columns=[*KEYS, "metric", "score", "class_mean", "C", "validation"])
    return Results(scores, np.array(replicates), {"profile": profile.model_dump(mode="json")})


def claim(results, name=HEADLINE):
    return judge(comparisons(results)).set_index("claim").loc[name]


@pytest.mark.parametrize("draw", range(3))
def test_methods_that_differ_only_by_noise_are_inconclusive(draw):
    row = claim(simulated({"SpeNet": 0.5, "SpeFiNet BUCBAM-SS": 0.5}, draw=draw))
    assert row.verdict == "inconclusive" and row.low < 0 < row.high and row.profile == "simulated"


def test_a_planted_gain_holds_and_a_planted_reversal_fails():
    assert claim(simulated({"SpeNet": 0.5, "SpeFiNet BUCBAM-SS": 0.6})).verdict == "holds"
    assert claim(simulated({"SpeNet": 0.6, "SpeFiNet BUCBAM-SS": 0.5})).verdict == "fails"


def test_one_seed_never_holds():
    row = claim(simulated({"SpeNet": 0.2, "SpeFiNet BUCBAM-SS": 0.9}, seeds=1))
    assert row.low > 50 and row.verdict == "inconclusive" and "one seed" in row.note


def test_the_interval_widens_with_the_variation_between_seeds():
    steady, shaky = (
        claim(simulated({"SpeNet": 0.5, "SpeFiNet BUCBAM-SS": 0.5}, seed_noise=s)) for s in (0, 0.1)
    )
    assert shaky.high - shaky.low > 3 * (steady.high - steady.low)


def test_a_claim_about_every_splitter_needs_them_all():
    name = "FiNet beats SpeNet, whatever the splitter"
    row = claim(simulated({"SpeNet": 0.5, "FiNet BUCBAM-SS": 0.7}), name)
    assert row.verdict == "inconclusive" and "12 not run" in row.note
    assert (
        claim(
            simulated({"SpeNet": 0.5, "FiNet BUCBAM-SS": 0.7, "FiNet Affinity": 0.3}), name
        ).verdict
        == "fails"
    )


def test_a_missing_target_leaves_no_average_and_published_scores_fill_nothing():
    whole = simulated({"SpeNet": 0.5, "SpeFiNet BUCBAM-SS": 0.7})
    kept = ~((whole.scores.method == "SpeNet") & (whole.scores.target == "B"))
    results = Results(whole.scores[kept].reset_index(drop=True), whole.replicates[kept], whole.run)
    table = score_table(results, "table1").frame.set_index("method")
    assert np.isnan(table.avg["SpeNet"]) and table.note["SpeNet"] == "no score on B"
    assert (
        np.isnan(table.avg["FSFT"])
        and table["published CUB"]["FSFT"] == 38.7
        and table.note["FSFT"] == "not run"
    )
    assert claim(results).seeds == 0


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize("ignore_index", [False, True])
def test_sorting_or_filtering_the_scores_in_place_changes_no_margin(ignore_index, tmp_path):
    results = Results.load("mini")
    expected = claim(results)
    results.scores.sort_values("score", inplace=True, ignore_index=ignore_index)
    results.scores.query("method != 'ISM'", inplace=True)
    results.save(tmp_path)
    for found in (claim(results), claim(Results.load(tmp_path))):
        numbers = ["margin", "low", "high"]
        assert found[numbers].tolist() == pytest.approx(expected[numbers].tolist())


def test_a_renamed_method_keeps_its_replicates():
    results = simulated({"SpeNet": 0.5, "Mine": 0.7})
    expected = results.average("main", "Mine", ["A", "B"]).estimate()
    results.scores["method"] = results.scores.method.replace("Mine", "Better name")
    assert results.average("main", "Better name", ["A", "B"]).estimate() == expected


def test_a_tie_is_told_from_a_lack_of_seeds():
    def finding(*margins):
        return Sample({seed: np.full(9, margin) for seed, margin in enumerate(margins)}).finding()

    assert finding(0.1, -0.1, 0.2) == "no difference beyond a point"
    assert finding(0.1, -0.1) == finding(2.0, -1.0, 0.5) == "too few seeds"


def test_the_best_layer_is_chosen_without_the_test_images():
    skills = {"Ensemble": 0.5, "Ensemble@conv2": 0.8, "Ensemble@conv3": 0.6}
    results = simulated(skills | {"SpeFiNet BUCBAM-SS": 0.7, "SpeFiNet BUCBAM-SS@conv3": 0.9})
    results.scores.loc[results.scores.method == "Ensemble@conv3", "validation"] = 60.0
    row = claim(results, "Not in the paper: SpeFiNet-BUCBAM beats Ensemble, each at its best layer")
    assert row.comparison == "SpeFiNet BUCBAM-SS - Ensemble@conv3"


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
@pytest.mark.parametrize(("noise", "rivals_noise"), [(1, 0), (3, 0), (10, 0), (3, 3)])
def test_an_interval_covers_95_percent_with_any_number_of_seeds(seeds, noise, rivals_noise):
    """The seeds' spread runs through its whole distribution. Given it, the coverage is exact."""
    spreads = chi.ppf((np.arange(400) + 0.5) / 400, seeds - 1) / np.sqrt(seeds - 1)
    shuffled = np.random.default_rng(0).permutation(spreads)
    pattern, resamples = zscore(np.arange(seeds), ddof=1), np.append(0, zscore([0, 1], ddof=1))

    def row(spread, resamples, machine):
        by_seed = {seed: spread * pattern[seed] + resamples for seed in range(seeds)}
        return Sample(by_seed, dict.fromkeys(by_seed, machine))

    machine = "another" if rivals_noise else "one"
    halves = [
        (row(noise * own, resamples, "one") - row(rivals_noise * other, 0 * resamples, machine))
        .estimate()
        .high
        for own, other in zip(spreads, shuffled, strict=True)
    ]
    deviation = np.sqrt((noise**2 + rivals_noise**2) / seeds + 1)
    assert np.mean(2 * norm.cdf(halves, scale=deviation) - 1) >= 0.95


def with_clusters(**sizes):
    """A study in which each splitter leaves these sizes, give or take, in 20 classes."""
    rng, results = np.random.default_rng(0), simulated({"SpeNet": 0.5})

    def found(each):
        drawn = [[size + int(size > 2) * int(rng.integers(3)) for size in each] for _ in range(20)]
        return {"sizes": drawn, "variances": np.divide(drawn, sum(each)).tolist()}

    results.run["clusters"] = {
        name.replace("_", "-"): {str(seed): found(each) for seed in range(3)}
        for name, each in sizes.items()
    }
    return results


def test_the_claims_about_clusters_can_hold_and_can_fail():
    even, uneven = [25] * 4, [97, 1, 1, 1]
    degenerate = "Mean-shift leaves one large cluster, and many of one or two images"
    imbalanced = "Affinity propagation leaves less even clusters than k-means"
    for theirs, kmeans, verdict in [(uneven, even, "holds"), (even, uneven, "fails")]:
        results = with_clusters(MeanShift=theirs, Affinity=theirs, Kmeans_K16=kmeans)
        assert claim(results, degenerate).verdict == claim(results, imbalanced).verdict == verdict


def test_tightness_is_judged_only_against_as_many_clusters():
    tighter = "BUCBAM's clusters are tighter than those of k-means, and none is tiny"
    results = with_clusters(BUCBAM_SS=[25] * 4, Kmeans_K16=[6] * 16)
    assert claim(results, tighter).finding == "not run"


def test_the_claims_about_bucbam_are_judged_for_both_rows():
    skills = {"SpeNet": 0.5, "SpeFiNet BUCBAM-SS": 0.7}
    assert "matched" not in set(comparisons(simulated(skills)).origin)
    results = simulated(skills | {"SpeFiNet BUCBAM-Matched": 0.3})
    assert claim(results).verdict == "holds"
    assert claim(results, "SpeFiNet-BUCBAM-Matched beats SpeNet").verdict == "fails"
