SCRIPT = "scripts/install-packages"
INSTALL = ["install", "--yes", "--no-install-recommends"]


def test_a_complete_machine_needs_neither_root_nor_apt(machine):
    machine.set_user(1000)
    result = machine.run(SCRIPT, "test")
    assert (result.returncode, result.stderr, machine.calls("apt-get")) == (0, "", [])


def test_only_missing_packages_are_installed_and_named(machine):
    machine.set_missing(unknown="cmake|shellcheck", removed="libhdf5-dev")
    result = machine.run(SCRIPT)
    assert result.returncode == 0
    assert "Installing missing packages: cmake libhdf5-dev\n" in result.stderr
    assert machine.calls("apt-get") == [["update"], [*INSTALL, "cmake", "libhdf5-dev"]]


def test_groups_add_to_what_building_needs(machine):
    machine.set_missing(unknown="libgtest-dev|python3-h5py|shellcheck")
    machine.run(SCRIPT, "build")
    assert machine.calls("apt-get")[1] == [*INSTALL, "libgtest-dev"]
    machine.run(SCRIPT, "lint", "test")
    assert machine.calls("apt-get")[1] == [*INSTALL, "libgtest-dev", "python3-h5py", "shellcheck"]


def test_without_root_the_command_is_printed_and_not_run(machine):
    machine.set_user(1000)
    machine.set_missing(unknown="g++")
    machine.stand_in("sudo")
    result = machine.run(SCRIPT)
    assert result.returncode == 3
    assert "sudo apt-get update && sudo apt-get install --yes --no-install-recommends g++\n" in result.stderr
    assert machine.calls("sudo") == machine.calls("apt-get") == []


def test_the_check_can_be_skipped(machine):
    machine.set_user(1000)
    machine.set_missing(unknown="*")
    assert machine.run(SCRIPT, PLUMBLINE_SKIP_PACKAGES="1").returncode == 0


def test_a_package_that_apt_lacks_is_named_before_anything_is_installed(machine):
    machine.set_missing(unknown="cmake|clang-tidy-22")
    machine.stand_in("apt-cache", "[ $2 != cmake ] || echo '  Candidate: 3.22'")
    result = machine.run(SCRIPT, "lint")
    assert result.returncode == 3
    assert "apt does not offer clang-tidy-22;" in result.stderr
    assert machine.calls("apt-get") == [["update"]]


def test_a_failed_update_is_survived_but_a_failed_install_is_not(machine):
    machine.set_missing(unknown="cmake")
    machine.stand_in("apt-get", "[ $1 = install ]")
    assert machine.run(SCRIPT).returncode == 0
    machine.stand_in("apt-get", "[ $1 = update ]")
    assert machine.run(SCRIPT).returncode != 0


def test_another_distribution_is_told_what_is_needed(machine):
    (machine.tools / "apt-get").unlink()
    result = machine.run(SCRIPT)
    assert result.returncode == 0
    assert "not Debian or Ubuntu" in result.stderr
    assert "libhdf5-dev" in result.stderr


def test_python_linters_are_installed_once_for_each_set_of_pins(machine):
    machine.run(SCRIPT, "lint")
    assert len(machine.calls("python")) == 1
    machine.run(SCRIPT, "lint")
    assert machine.calls("python") == []
    (machine.root / "scripts/lint-requirements.txt").write_text("ruff==1.0\n")
    machine.run(SCRIPT, "lint")
    assert len(machine.calls("python")) == 1


def test_the_browser_and_its_driver_are_installed_only_when_asked_for_and_once(machine):
    machine.set_missing(unknown="chromium")
    machine.run(SCRIPT, "test")
    assert machine.calls("apt-get") == machine.calls("test-python") == []
    assert machine.run(SCRIPT, "browser").returncode == 0
    assert machine.calls("apt-get")[1] == [*INSTALL, "chromium"]
    assert str(machine.root / "build-browser") in machine.calls("test-python")[0]
    machine.run(SCRIPT, "browser")
    assert machine.calls("test-python") == []


def test_an_unknown_group_is_bad_input(machine):
    result = machine.run(SCRIPT, "tests")
    assert result.returncode == 2
    assert "unknown group 'tests'" in result.stderr


def add_conda(machine, name="micromamba"):
    machine.stand_in(name, 'mkdir -p "$4/conda-meta"')
    machine.stand_in("c++")
    machine.stand_in("mpicxx")


def test_without_root_the_libraries_come_from_conda_once_for_each_list(machine):
    machine.set_user(1000)
    machine.set_missing(unknown="libdnnl-dev")
    add_conda(machine, "conda")
    wanted = machine.root / "environment.yml"
    where = ["--prefix", str(machine.root / "build-conda"), "--file", str(wanted)]
    assert machine.run(SCRIPT).returncode == 0
    assert (machine.calls("conda"), machine.calls("apt-get")) == ([["env", "create", *where]], [])
    assert machine.run(SCRIPT, "test").returncode == 0
    assert machine.calls("conda") == []
    wanted.write_text("dependencies: [fmt]\n")
    machine.run(SCRIPT)
    assert machine.calls("conda") == [["env", "update", *where]]


def test_conda_is_left_alone_where_apt_will_do(machine):
    add_conda(machine)
    machine.set_missing(unknown="cmake")
    assert (machine.run(SCRIPT).returncode, machine.calls("micromamba")) == (0, [])
    machine.set_user(1000)
    machine.set_missing(unknown="libdnnl-dev|openmpi-bin")
    assert (machine.run(SCRIPT, "planner").returncode, machine.calls("micromamba")) == (0, [])


def test_a_named_prefix_is_remembered_and_its_tools_are_used(machine):
    add_conda(machine)
    prefix = machine.elsewhere / "my libraries"
    assert machine.run(SCRIPT, PLUMBLINE_CONDA_PREFIX=prefix.name).returncode == 0
    machine.stand_in(prefix / "bin/cmake", "echo from the prefix")
    result = machine.run("scripts/quickstart")
    assert result.stdout == "from the prefix\n" * 2
    assert (machine.root / "build-conda").resolve() == prefix
    assert machine.calls("micromamba") == []


def test_a_folder_with_other_things_is_never_made_a_prefix(machine):
    add_conda(machine)
    (machine.elsewhere / "thesis.tex").touch()
    result = machine.run(SCRIPT, PLUMBLINE_CONDA_PREFIX=".")
    assert (result.returncode, machine.calls("micromamba")) == (2, [])
    assert "holds something else" in result.stderr


def test_the_sites_mpi_must_be_loaded_except_for_the_planner(machine):
    add_conda(machine)
    for tool in ("apt-get", "mpicxx"):
        (machine.tools / tool).unlink()
    result = machine.run(SCRIPT)
    assert (result.returncode, machine.calls("micromamba")) == (3, [])
    assert "module load openmpi" in result.stderr
    assert machine.run(SCRIPT, "planner").returncode == 0
    assert len(machine.calls("micromamba")) == 1


def test_a_failed_conda_install_is_tried_again(machine):
    add_conda(machine)
    machine.stand_in("micromamba", 'mkdir -p "$4/conda-meta"; exit 1')
    assert machine.run(SCRIPT, PLUMBLINE_CONDA_PREFIX="libraries").returncode == 3
    add_conda(machine)
    assert machine.run(SCRIPT, PLUMBLINE_CONDA_PREFIX="libraries").returncode == 0
    assert len(machine.calls("micromamba")) == 1
