"""The cache of builds knows a local model by its folder, however the path is written."""

import shutil
from pathlib import Path

from wayra_core.building import cache
from wayra_core.building.recipe import Recipe
from wayra_core.manifest import Manifest, files_of


def test_a_folder_is_built_once_and_keeps_each_name(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(checkpoints("bert"), "m")
    Path("link").symlink_to("m")
    built_names = []

    def build(name):
        def run(function, job, out):
            built_names.append(job.source.name)
            function(job, out)

        folder = cache.build_if_missing(Recipe({"nli": name}).job("nli", "cuda"), run)
        assert Manifest.load(folder).models["nli"].name == name
        return {file.stat().st_ino for file in files_of(folder, "nli", "forward").iterdir()}

    files = build("m")
    for spelling in ("./m", "m/", "link", "m/../m", str(tmp_path / "m"), "link", "m"):
        assert build(spelling) == files
    assert files and built_names == ["m"]

    Path("m/config.json").write_text(Path("m/config.json").read_text() + "\n")
    assert build("link") != files and built_names == ["m", "link"]
