"""No writer of the package loses a file, a log or a file's permissions."""

import os
import shutil
import struct
import subprocess
import sys

import h5py
import pytest
from apps.conftest import PROJECT
from apps.test_import import nccl_log

from plumbline import outputs
from plumbline.errors import InputError

# The command, in which {} is its input, and the file that it writes.
WRITERS = [
    ("report {}", "in.html"),
    ("report {} --output first.html --output out.html", "out.html"),
    ("csv {} --output out.csv", "out.csv"),
    ("csv {} --output out.json", "out.json"),
    ("plot {}", "in-latency.png"),
    ("plot {} --output all/", "all/in-latency.png"),
    ("plot {} --output out.png", "out.png"),
    ("plot {} --output out.svg", "out.svg"),
    ("plot {} --output out.pdf", "out.pdf"),
    ("compare {} other.h5 --output out.txt", "out.txt"),
    ("compare other.h5 {} --output out.csv", "out.csv"),
    ("compare other.h5 {} --output out.json", "out.json"),
]


def foreign_hdf5(file):
    h5py.File(file, "w", userblock_size=2048).close()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("words", "written"), WRITERS)
def test_an_input_or_an_hdf5_file_is_refused_before_any_work(
    command, copied, tmp_path, monkeypatch, words, written
):
    log, catalogue, output = (tmp_path / name for name in ("in.log", "gpus.json", written))
    log.write_text(nccl_log())
    catalogue.write_text("{}")
    profile = copied("collectives", "other.h5")
    output.parent.mkdir(exist_ok=True)
    monkeypatch.setattr("plumbline.files.read_source", lambda *_: pytest.fail("the work began"))
    for make, message in (
        (lambda: output.symlink_to(log), "would overwrite the input in.log"),
        (lambda: output.hardlink_to(log), "would overwrite the input in.log"),
        (lambda: output.hardlink_to(catalogue), "would overwrite the input gpus.json"),
        (lambda: shutil.copy(profile, output), "HDF5 file"),
        (lambda: foreign_hdf5(output), "HDF5 file"),
    ):
        make()
        before = contents(tmp_path)
        refusal = command(*words.format("in.log").split(), "--catalogue", "gpus.json", status=2)
        assert message in refusal.stderr and contents(tmp_path) == before
        output.unlink()


@pytest.mark.parametrize(("words", "written"), WRITERS)
def test_a_replaced_file_keeps_its_permissions_and_its_link(
    command, copied, tmp_path, monkeypatch, words, written
):
    for name in ("in.h5", "other.h5"):
        copied("collectives", name)
    private, output = tmp_path / "private", tmp_path / written
    private.write_text("old")
    private.chmod(0o640)
    output.parent.mkdir(exist_ok=True)
    output.symlink_to(private)
    # Drawing takes a second, and has tests of its own.
    chart = type("Chart", (), {"title": "", "caption": "", "image": lambda self, ending: b"a picture"})
    monkeypatch.setattr("plumbline.figures.draw", lambda profile, name: chart())
    monkeypatch.setattr("plumbline.figures.pdf", lambda charts: b"pictures")
    command(*words.format("in.h5").split())
    assert output.is_symlink() and private.read_text() != "old"
    assert private.stat().st_mode & 0o777 == 0o640


def test_a_private_file_is_never_readable_as_a_draft_and_survives_a_failure(tmp_path):
    file = tmp_path / "private"
    file.write_text("old")
    file.chmod(0o600)

    def pieces():
        yield "new"
        assert [own.stat().st_mode & 0o777 for own in tmp_path.iterdir()] == [0o600] * 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        outputs.claim(file, []).write(pieces())
    assert contents(tmp_path) == {file: b"old"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_group(tmp_path):
    file = tmp_path / "theirs"
    file.touch()
    os.chown(file, 12, 34)
    outputs.claim(file, []).write(b"new")
    assert (file.stat().st_uid, file.stat().st_gid, file.read_text()) == (12, 34, "new")


def test_a_replaced_file_keeps_its_access_list_and_inherits_none(tmp_path):
    anyone = 0xFFFFFFFF
    # The owner and the user 4321 may read and write, and the group may not, though the mode shows 660.
    entries = [(1, 6, anyone), (2, 6, 4321), (4, 0, anyone), (16, 6, anyone), (32, 0, anyone)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    listed, plain = tmp_path / "listed", tmp_path / "plain"
    for file in (listed, plain):
        file.touch(0o640)
    try:
        os.setxattr(listed, "system.posix_acl_access", access_list)
    except OSError:
        pytest.skip("this file system has no access lists")
    outputs.claim(listed, []).write(b"new")
    assert os.getxattr(listed, "system.posix_acl_access") == access_list
    os.setxattr(tmp_path, "system.posix_acl_default", access_list)
    outputs.claim(plain, []).write(b"new")
    assert "system.posix_acl_access" not in os.listxattr(plain)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_group_gets_no_more_than_everybody_had(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    file = tmp_path / "theirs"
    file.touch()
    os.chown(file, -1, 34)
    file.chmod(0o664)
    monkeypatch.setattr(os, "fchown", refuse)
    outputs.claim(file, []).write(b"new")
    assert file.stat().st_mode & 0o777 == 0o644


def test_a_catalogue_from_the_environment_is_an_input(command, tmp_path, monkeypatch):
    (tmp_path / "in.log").write_text(nccl_log())
    (tmp_path / "gpus.json").write_text('{"devices": [{"name": "Ours", "like": "T4"}]}')
    monkeypatch.setenv("PLUMBLINE_CATALOGUE", "gpus.json")
    assert "would overwrite the input" in command("csv", "in.log", "--output", "gpus.json", status=2).stderr


def test_a_file_that_is_mounted_alone_is_written(command, copied, tmp_path):
    copied("collectives")
    for name in ("outside.csv", "inside.csv"):
        (tmp_path / name).touch()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind outside.csv inside.csv && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode != 0:
        pytest.skip("this user cannot mount a file")
    subprocess.run(
        [*mounted, sys.executable, "-B", "-m", "plumbline", "csv", "--output", "inside.csv"],
        env=os.environ | {"PYTHONPATH": str(PROJECT / "analysis")},
        check=True,
    )
    assert (tmp_path / "outside.csv").read_text() == command("csv").stdout


def test_a_profile_that_appears_during_the_work_is_kept(tmp_path):
    output = outputs.claim(tmp_path / "out", [])
    foreign_hdf5(output.path)
    with pytest.raises(InputError, match="HDF5"):
        output.write(b"text")
    assert h5py.is_hdf5(output.path)


@pytest.mark.parametrize("redirection", [">", ">>"])
def test_a_redirected_stream_keeps_the_log_around_the_output(command, copied, tmp_path, redirection):
    copied("collectives")
    table = command("csv", "--table", "runs").stdout
    (tmp_path / "link.csv").symlink_to("/dev/stdout")
    names = ["/dev/stdout", "/dev/stderr", "/dev/fd/3", "/proc/self/fd/1", "link.csv", "job.log"]
    words = " ".join(f"--output {name}" for name in names)
    script = f'{{ echo start; "$0" -B -m plumbline csv --table runs {words}; echo end; }}'
    subprocess.run(
        ["bash", "-c", f"{script} {redirection}job.log 2>&1 3>&1", sys.executable],
        env=os.environ | {"PYTHONPATH": str(PROJECT / "analysis")},
        check=True,
    )
    assert (tmp_path / "job.log").read_text() == f"start\n{table * len(names)}end\n"
