"""Builds the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    version=settings["version"],
    description=settings["description"],
    author=settings["author"],
    license_expression=settings["license"],
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={
        "onnx": settings["onnx_requirements"].split(),
        "dev": settings["dev_requirements"].split() + settings["onnx_requirements"].split(),
        "bench": settings["bench_requirements"].split(),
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
            "measured/*/*",
        ],
        "finet_experiments": ["*.ipynb"],
    },
    include_package_data=False,
)
