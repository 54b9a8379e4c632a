import miniatures
import pandas as pd
import pytest

from finet import Results
from finet.cli import main
from finet.config.parameters import configure
from finet.methods.names import ROWS

SMALLER = """
base = "paper"
[datasets."ILSVRC*"]
classes = 5
[datasets.CA101]
train_per_class = 4
[datasets.CA256]
train_per_class = 4
[settings.alexnet]
recipe = { steps = 2, batch_size = 4 }
split = { n_clusters = 2, min_size = 2 }
baselines = { groups = "basic_levels.txt", amecon_groups = 2, added_classes = 2, added_images = 8 }
[settings.darknet]
recipe = { steps = 2, batch_size = 4 }
"""


def test_the_profiles_hold_the_authors_recipes_and_a_short_one():
    faithful, short = (configure(name)[0].settings for name in ("paper", "paper-short"))
    recipes = [
        (s.recipe.steps, s.recipe.batch_size, s.recipe.learning_rate, s.recipe.schedule)
        for s in faithful.values()
    ]
    assert recipes == [(500_000, 256, 0.01, "step"), (800_000, 128, 0.1, "poly")]
    assert [(s.recipe.steps, s.recipe.epochs, s.network.crop) for s in short.values()] == [
        (None, 40, 227),
        (None, 30, 224),
    ]


@pytest.mark.slow
def test_the_paper_profile_on_miniatures(tmp_path):
    """The real AlexNet and Darknet-19 at full resolution. Needs about 8 GB of disk."""
    data = miniatures.all_datasets(tmp_path / "data")
    (tmp_path / "smaller.toml").write_text(SMALLER)
    assert (
        main(
            [
                "reproduce",
                "--profile",
                str(tmp_path / "smaller.toml"),
                "--data",
                str(data),
                "--out",
                str(tmp_path / "run"),
            ]
        )
        == 0
    )
    results = pd.read_csv(tmp_path / "run/results.csv")
    counts = results.groupby(["setting", "method"]).score.count()
    absent = set(Results.load(tmp_path / "run").run["absent"].get("alexnet", ()))
    assert absent <= {"WhatMakes"}  # in WordNet, no two of these five classes meet six levels up
    matched = ["FiNet BUCBAM-Matched", "SpeFiNet BUCBAM-Matched"]
    rows = {*ROWS["table1"], *ROWS["table_s2"], *matched, "FiNet Turned", "SpeFiNet Turned"}
    assert counts["alexnet"].to_dict() == dict.fromkeys(rows - absent, 10)
    assert counts["darknet"].to_dict() == dict.fromkeys([*ROWS["table2"], *matched], 8)
    assert (tmp_path / "run/report.html").exists()
