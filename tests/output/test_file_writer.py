"""Atomic output files."""

import os

import pytest

import wilks
from wilks.output.file_writer import write_atomically


def test_output_never_replaces_input(tmp_path):
    source = tmp_path / "data.csv"
    source.write_text("x\n1\n")
    (tmp_path / "soft").symlink_to(source)
    os.link(source, tmp_path / "hard")
    for name in ("data.csv", "soft", "hard", f"../{tmp_path.name}/data.csv"):
        with pytest.raises(wilks.DataError, match="is an input file"):
            write_atomically(tmp_path / name, "new", [source])
    for name, message in (("absent/out", "does not exist"), (".", "is a directory")):
        with pytest.raises(wilks.DataError, match=message):
            write_atomically(tmp_path / name, "new")
    assert source.read_text() == "x\n1\n"


def test_failed_write_keeps_existing_file(tmp_path, monkeypatch):
    target = write_atomically(tmp_path / "out", "old")
    target.chmod(0o600)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(wilks.DataError, match="No space"):
            write_atomically(target, "new")
    assert (target.read_text(), os.listdir(tmp_path)) == ("old", ["out"])
    assert (write_atomically(target, "new").read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("method", ["save", "report"])
def test_a_joint_fit_does_not_overwrite_the_data_of_a_component(tmp_path, method):
    (path := tmp_path / "waits.csv").write_text("x\n1\n2\n6\n")
    fits = {"old": wilks.fit([3, 4], "exponential"), "new": wilks.fit("x", "exponential", data=path)}
    with pytest.raises(wilks.DataError, match="input file"):
        getattr(wilks.fit_joint(fits, "rate"), method)(path)


def test_a_fit_to_a_directory_overwrites_its_own_output_but_no_data_file(tmp_path):
    (tmp_path / "part.csv").write_text("x\n1\n2\n6\n")
    fit = wilks.fit("x", "exponential", data=tmp_path)
    fit.save(fit.save(tmp_path / "fit.wilks"))
    with pytest.raises(wilks.DataError, match="input file"):
        fit.save(tmp_path / "part.csv")
