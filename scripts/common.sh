# shellcheck shell=bash
# Sourced by the other scripts.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck disable=SC2034 # For the scripts that source this one.
lint_venv=$root/build-lint/venv
# The conda prefix that scripts/install-packages made, or a link to it.
conda_prefix=$root/build-conda

say() {
  printf '%s\n' "$*" >&2
}

# fail STATUS MESSAGE
fail() {
  say "${0##*/}: error: $2"
  exit "$1"
}

# Prints a command as it could be typed.
quoted() {
  local words
  printf -v words '%q ' "$@"
  printf '%s\n' "${words% }"
}

run() {
  say "+ $(quoted "$@")"
  "$@"
}

# CMake looks for presets in the current folder.
run_in_root() {
  (cd "$root" && run "$@")
}

# configure [CMAKE_ARGUMENT...]: sets up build/, and from then on uses the conda prefix's tools if there is one.
configure() {
  if [[ -d $conda_prefix/conda-meta ]]; then PATH=$(realpath -- "$conda_prefix")/bin:$PATH; fi
  run_in_root cmake --preset default "$@" \
    ${PLUMBLINE_WARNINGS_AS_ERRORS:+"-DPLUMBLINE_WARNINGS_AS_ERRORS=$PLUMBLINE_WARNINGS_AS_ERRORS"}
}

# Prints the comment at the top of the script, and exits, if the argument asks for help.
answer_help() {
  if [[ ${1-} == -h || ${1-} == --help ]]; then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit 0
  fi
}
