"""Packs the programs, a launcher for one host, and every library but the system's and NVIDIA's."""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterable
from pathlib import Path

from .runner import LIBRARIES, MODULE, MPI, PROGRAMS, ROOT, CannotRunError, program

# These belong to the host's loader or driver, or are too large.
HOSTS_OWN = re.compile(
    r"lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|cuda\w*|cublas\w*|cudnn\w*|nccl)\.so"
)
# One host needs no fabric, and nothing here uses MPI's files.
UNUSED_COMPONENTS = re.compile(r"ucx|uct|ofi|openib|psm|romio|slurm")


def output_of(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise CannotRunError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def libraries_of(files: Iterable[Path]) -> dict[str, Path]:
    found = re.findall(r"^\s+(\S+) => (/.+) \(0x", output_of("ldd", *map(str, files)), re.MULTILINE)
    return {name: Path(path) for name, path in found if not HOSTS_OWN.match(name)}


def mpi_files() -> dict[Path, Path]:
    launcher = shutil.which("orterun")
    if not launcher:
        raise CannotRunError("a bundle takes its launcher from Open MPI 4, which is not on PATH")
    folders = dict(
        line.split(":", 2)[1:] for line in output_of("ompi_info", "--path", "all", "--parsable").splitlines()
    )
    components = [
        path
        for path in Path(folders["pkglibdir"]).glob("mca_*.so")
        if not UNUSED_COMPONENTS.search(path.name)
    ]
    files = {MPI / "bin/mpirun": Path(launcher)} | {
        MPI / "components" / path.name: path for path in components
    }
    libraries = libraries_of(files.values())
    for name, path in libraries.items():
        if name.startswith("libpmix"):
            files |= {
                MPI / "pmix" / plugin.name: plugin for plugin in path.resolve().parent.glob("pmix/*.so")
            }
    files |= {MPI / "help" / path.name: path for path in Path(folders["pkgdatadir"]).glob("help-*.txt")}
    return files | {LIBRARIES / name: path for name, path in libraries.items()}


def open_archive(file: Path, suffix: str) -> tarfile.TarFile:
    """The name's ending chooses the compression. Both levels are low, since higher ones gain little."""
    if suffix == ".xz":
        return tarfile.open(file, "w:xz", preset=1, dereference=True)
    return tarfile.open(file, "w:gz", compresslevel=4, dereference=True)


def write(archive: Path) -> None:
    if LIBRARIES.is_dir():
        raise CannotRunError("this is a bundle already; make another from a checkout")
    ours = [MODULE, *(Path(program(name)) for name in PROGRAMS)]
    scripts = [ROOT / "scripts/gpu-check", *(ROOT / "scripts/gpu_check").glob("*.py")]
    files = {path: path for path in ours + scripts} | mpi_files()
    files |= {LIBRARIES / name: path for name, path in libraries_of(ours).items()}
    draft = archive.with_name(f"{archive.name}.{os.getpid()}.draft")
    try:
        with open_archive(draft, archive.suffix) as tar:
            for place, source in files.items():
                tar.add(source, Path("gpu-check") / place.relative_to(ROOT))
        size = draft.stat().st_size
        draft.replace(archive)
    finally:
        draft.unlink(missing_ok=True)
    print(f"{archive} has {size / (1 << 20):.1f} MiB. On the GPU's host:")
    print(f"  tar xf {archive.name} && python3 gpu-check/scripts/gpu-check")
