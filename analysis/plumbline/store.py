"""Reads a profile together with its side files, while others may be writing."""

import os
import re
from pathlib import Path

import h5py

from plumbline.errors import InputError
from plumbline.records import DamageError, Run, member, read_attribute, read_run

FORMAT_VERSION = 1
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
MOST_LISTINGS = 100


def _check_format(root: h5py.File, file: Path) -> None:
    try:
        is_ours = read_attribute(root, "format", str) == "plumbline-profile"
    except DamageError:
        is_ours = False
    if not is_ours:
        raise InputError(f"{file} is an HDF5 file but not a Plumbline profile; check the path")
    version = read_attribute(root, "format_version", int)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has profile format version {version}, and this package reads version {FORMAT_VERSION}; "
            "upgrade it, or use another file"
        )
    if version < 1:
        raise DamageError(f"there is no format version {version}")


def _read_file(file: Path) -> list[Run] | None:
    """Returns None if the file does not exist."""
    try:
        # Opening a named pipe would wait for a writer.
        if file.exists() and not file.is_file():
            kind = "folder" if file.is_dir() else "pipe or device"
            raise InputError(f"{file} is a {kind}, not a profile; name a file such as run.h5")
        stream = file.open("rb")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(
            f"cannot read {file}: {error.strerror}; check the path and its permissions"
        ) from None
    with stream:
        start = stream.read(len(HDF5_SIGNATURE))
        if start != HDF5_SIGNATURE:
            reason = "is not a Plumbline profile (it is not an HDF5 file)" if start else "is empty"
            raise InputError(f"{file} {reason}; check the path, or make a profile with `planner import`")
        try:
            # Given a stream, HDF5 takes no file lock, which NFS and Lustre often lack.
            with h5py.File(stream, "r") as root:
                _check_format(root, file)
                runs = member(root, "runs", h5py.Group)
                return [read_run(member(runs, name, h5py.Group), name) for name in runs]
        except InputError:
            raise
        except (DamageError, OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{file} is damaged: {error}; restore it from a copy, or use another file"
            ) from None


def _read_side_files(profile: Path, warnings: list[str]) -> list[Run]:
    pattern = re.compile(re.escape(profile.name) + r"\.([A-Za-z0-9_-]+)\.([1-9][0-9]*)\.side")
    runs: list[Run] = []
    seen: set[Path] = set()
    # A file that vanishes was merged, or replaced by one that the next listing shows. One listing of a large
    # folder can miss both the old name and the new.
    for listing in range(MOST_LISTINGS):
        is_settled = listing > 0
        try:
            files = set(profile.parent.iterdir()) - seen
        except OSError as error:
            warnings.append(f"unfinished runs may be missing: cannot list {profile.parent}: {error.strerror}")
            return runs
        seen |= files
        for file in sorted(files):
            if not (name := pattern.fullmatch(file.name)):
                continue
            try:
                found = _read_file(file)
                if found is None:
                    is_settled = False
                elif [(run.id, run.attributes["revision"]) for run in found] == [(name[1], int(name[2]))]:
                    runs += found
                else:
                    raise InputError(f"{file} does not hold the run that its name gives; delete it")
            except InputError as error:
                warnings.append(f"left out a side file: {error}")
        if is_settled:
            return runs
    warnings.append(f"unfinished runs may be missing: the side files of {profile} keep changing")
    return runs


def read_runs(files: list[Path], warnings: list[str]) -> list[Run]:
    """Oldest first. Of two copies of a run, the higher revision wins."""
    newest: dict[str, Run] = {}
    for file in files:
        sides = _read_side_files(Path(os.path.realpath(file)), warnings)
        merged = _read_file(file)
        if merged is None:
            raise InputError(f"{file} does not exist; check the path, or run a benchmark to make a profile")
        for run in merged + sides:
            if run.id not in newest or run.attributes["revision"] > newest[run.id].attributes["revision"]:
                newest[run.id] = run
    return sorted(newest.values(), key=lambda run: (run.attributes["started"], run.id))
