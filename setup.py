"""Builds the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]


def requirements(*groups: str) -> list[str]:
    return [name for group in groups for name in settings[f"{group}_requirements"].split()]


setup(
    version=settings["version"],
    description=settings["description"],
    author=settings["author"],
    license_expression=settings["license"],
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={
        "onnx": requirements("onnx"),
        "lab": requirements("lab", "onnx"),
        "docs": requirements("docs"),
        "test": requirements("test", "docs", "onnx"),
        "bench": requirements("bench"),
        "dev": requirements("lab", "test", "docs", "onnx"),
    },
    packages=[*find_packages(include=["finet", "finet.*"]), "finet_data", "finet_experiments"],
    package_dir={"finet": "finet", "finet_data": "data", "finet_experiments": "nbs/experiments"},
    package_data={
        "finet_data": [
            "*/*.toml",
            "*/*.csv",
            "*/*.html",
            "*/*.css",
            "*/*.js",
            "templates/predict.py",
            "*/*.txt",
            "*/*.json",
            "measured/*/*",
        ],
        "finet_experiments": ["*.ipynb"],
    },
    include_package_data=False,
)
