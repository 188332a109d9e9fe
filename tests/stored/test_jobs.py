"""An upgrade in the middle of a job loses no work, and an upgrade after the job repeats none.

Each stored job has its input in `raw/`, and two outputs of one command: `finished/`, and
`half_done/` from a run that was killed. That run had finished shard `a`, was partway through shard
`b`, and had not begun shard `c`.
"""

import os
import re
import shlex
import shutil

import pytest

from shards import load
from stored.stored_files import STORED, assert_kept, cases, read_json, run_wayra

INPUT_MTIME_SECONDS = 1_700_000_000
"""When the inputs were last modified. A resume record holds a hash of this, and git loses it."""
JOB_FOLDER_PLACEHOLDER = "/JOB"
"""Stands for the job's own folder in the absolute input path that a resume record holds."""

ALL_JOBS = cases("jobs.json")
UNCOMPRESSED_JOBS = [(release, name) for release, name in ALL_JOBS if "compressed" not in name]


class StoredJob:
    """A copy of a stored job, whose command writes to the folder `out`."""

    def __init__(self, release, name, folder, capfd):
        self._settings = read_json(STORED / release / "jobs.json")[name]
        self._capfd = capfd
        self._built_folder = STORED / release / "folders/cpu"
        self.folder = folder
        self.out = folder / "out"
        shutil.copytree(STORED / release / "jobs" / name, folder, dirs_exist_ok=True)
        for path in (folder / "raw").iterdir():
            os.utime(path, (INPUT_MTIME_SECONDS, INPUT_MTIME_SECONDS))
        for record in folder.rglob("*.record"):
            record.write_text(record.read_text().replace(JOB_FOLDER_PLACEHOLDER, str(folder)))

    def start_from(self, stored_output):
        shutil.copytree(self.folder / stored_output, self.out)

    def run(self):
        """Run the job's command, check its exit status, and return the summary that it printed."""
        arguments = shlex.split(self._settings["command"])
        if arguments[0] != "filter":
            arguments += ["--in-process", "--repository", self._built_folder]
        status = run_wayra(*arguments)
        summary = self._capfd.readouterr().err
        assert status == self._settings["status"], summary
        return summary

    def assert_output_is_whole(self):
        """Assert that `out` has the shards, rows and rejects that the old release wrote."""
        expected = rows_by_file(self.folder / "finished")
        actual = rows_by_file(self.out)
        assert actual.keys() == expected.keys()
        assert_kept(expected, actual, "the output")


@pytest.fixture
def job(release, name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return StoredJob(release, name, tmp_path, capfd)


def published_files(output):
    """List the shards and rejects of an output, without its `.wayra` work folders."""
    return [path for path in output.glob("*/*") if path.is_file()]


def rows_by_file(output):
    files = {}
    for path in published_files(output):
        rows = load(path)
        if path.suffix == ".csv":
            rows = [{field: parse_cell(cell) for field, cell in row.items()} for row in rows]
        files[path.relative_to(output).as_posix()] = rows
    return files


def parse_cell(cell):
    """Read a CSV cell as a float if it is one, so that scores are compared within rounding."""
    try:
        return float(cell)
    except ValueError:
        return cell


def snapshot(paths):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


@pytest.mark.parametrize(("release", "name"), ALL_JOBS)
def test_a_half_done_job_resumes(job):
    job.start_from("half_done")
    finished_files = published_files(job.out)
    before = snapshot(finished_files)
    records = [read_json(path) for path in job.out.rglob("*.record")]
    assert {record["complete"] for record in records} == {True, False}
    rows_done = sum(record["counts"].get("rows", 0) for record in records)

    summary = job.run()

    assert re.search(rf"\b{rows_done} rows .*earlier run", summary)
    assert snapshot(finished_files) == before
    job.assert_output_is_whole()


@pytest.mark.parametrize(("release", "name"), UNCOMPRESSED_JOBS)
def test_only_the_rows_after_the_checkpoint_are_done_again(job):
    """Every id in the journals is marked, so a row that has lost its mark was done again."""
    job.start_from("half_done")
    for journal in job.out.rglob("*.rows"):
        journal.write_bytes(journal.read_bytes().replace(b"row-", b"old-"))
    records = [read_json(path) for path in job.out.rglob("b.*.record")]
    rows_in_checkpoint = sum(record["counts"].get("rows", 0) for record in records)
    if not list(job.out.glob("dropped")):
        # A filter writes only the rows that it keeps, unless it is given --dropped.
        rows_in_checkpoint = records[0]["counts"].get("kept", rows_in_checkpoint)

    job.run()

    shards = [path for path in published_files(job.out) if path.suffix != ".rejects"]
    marked = [row for path in shards for row in load(path) if row["id"].startswith("old-")]
    assert len(marked) == rows_in_checkpoint > 0


@pytest.mark.parametrize(("release", "name"), ALL_JOBS)
def test_a_finished_job_is_left_alone(job):
    job.start_from("finished")
    before = snapshot(published_files(job.out))
    job.run()
    assert snapshot(published_files(job.out)) == before


@pytest.mark.parametrize(("release", "name"), [("release_2", "filter_cutoffs")])
class TestSavedCutoffs:
    def test_they_keep_the_same_rows(self, job):
        job.run()
        job.assert_output_is_whole()

    def test_they_refuse_another_models_scores(self, job, capfd):
        (fingerprint,) = read_json(job.folder / "cutoffs.json")["models"]
        for record in job.folder.glob("raw/.wayra/*.record"):
            record.write_text(record.read_text().replace(fingerprint, "0" * len(fingerprint)))
        assert run_wayra("filter", "raw", "--cutoffs", "cutoffs.json", "-o", "out") == 1
        assert fingerprint in capfd.readouterr().err
