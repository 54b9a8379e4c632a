"""Profiles and parameters as people really type them."""

import pytest
from miniatures import class_folders

from finet import FinetError
from finet.config.parameters import configure


def test_sizes_typed_as_text_keep_their_proportion():
    network = configure("mini", image_size="64")[0].settings["main"].network
    assert (network.size, network.crop) == (64, 56)
    assert configure("mini", network="alexnet", crop="114")[0].settings["main"].network.size == 129


def test_a_size_in_a_profile_means_what_the_parameter_means(tmp_path):
    (tmp_path / "larger.toml").write_text('base = "mini"\n[settings.main]\nnetwork = { size = 64 }')
    assert (
        configure(tmp_path / "larger.toml")[0].settings
        == configure("mini", image_size=64)[0].settings
    )


@pytest.mark.parametrize("name", ["seeds", "groups", "epochs", "steps"])
def test_a_setting_may_have_the_name_of_a_key(tiny, name):
    tiny.write_text(tiny.read_text() + f"[settings.{name}]\nbase = 'main'")
    settings = configure(tiny, epochs=1)[0].settings
    assert settings[name] == settings["main"] and settings[name].recipe.epochs == 1


def test_a_parameter_cannot_hide_a_fault_in_the_profile(tmp_path):
    (tmp_path / "mine.toml").write_text('[settings.main]\nsource = "UCI"\nnetwork = "resnet18"')
    with pytest.raises(FinetError, match='name = "resnet18"'):
        configure(tmp_path / "mine.toml", image_size=64)


def test_an_added_targets_path_may_hold_an_equals_sign():
    datasets = configure("demo", add_target="mine=data/year=2024,data/year=2025")[0].datasets
    assert (datasets["mine"].path, datasets["year=2025"].path) == (
        "data/year=2024",
        "data/year=2025",
    )


def test_an_added_target_cannot_replace_another_dataset(tiny, tmp_path):
    with pytest.raises(FinetError, match="already has a dataset called 'shapes'"):
        configure(tiny, add_target=str(class_folders(tmp_path / "elsewhere/shapes", "ab", 1)))


def test_a_profile_saved_on_windows(tiny):
    expected, text = (
        configure(tiny)[0],
        tiny.read_text().replace('path = "shapes"', "path = '.\\shapes'"),
    )
    tiny.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    assert configure(tiny)[0] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('path = "shapes"', r'path = "C:\Users\me"', "single ones if it holds backslashes"),
        ('path = "shapes"', r'path = "data\train"', "backslash escape"),
        ("epochs = 8", "epochs = true", "epochs cannot be true"),
        ("epochs = 8", "epochs = -1", r"recipe\.epochs \(got -1\)"),
        ("[settings.main]", "[settings.main]\nbase = 'main'", "based on each other"),
        ("[settings.main]", "[setting.main]", "Did you mean 'settings'"),
        ("[settings.main]", "[settings]", "named tables"),
        ("crop = 8", "crop = 99", "cannot exceed"),
    ],
)
def test_a_faulty_profile_names_the_cause(tiny, old, new, message):
    tiny.write_text(tiny.read_text().replace(old, new))
    with pytest.raises(FinetError, match=message):
        configure(tiny)
