# shellcheck shell=bash
# Bash completion for Plumbline's programs. It asks the program for its commands and options.

_plumbline() {
  local program=${1/#\~\//$HOME/} word=$2 previous=$3 command name value tables='' commands=() words=() chosen=()
  mapfile -t commands < <("$program" --help=commands 2>/dev/null)
  for command in "${commands[@]}"; do
    if [[ $command == -* ]]; then
      # An option that starts a mode may come after the mode's own options.
      tables+=$("$program" "$command" --help=options 2>/dev/null)$'\n'
    elif ((COMP_CWORD == 1)); then
      words+=("$command")
    elif [[ ${COMP_WORDS[1]} == "$command" ]]; then
      chosen=("$command")
    fi
  done
  tables+=$("$program" "${chosen[@]}" --help=options 2>/dev/null)

  # Bash splits --name=value into three words.
  if [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi
  while read -r name value; do
    if [[ $word == -* ]]; then
      words+=("$name")
    elif [[ ${name//_/-} == "${previous//_/-}" && $value == *'|'* ]]; then
      IFS='|' read -ra words <<<"$value"
    fi
  done <<<"$tables"
  mapfile -t COMPREPLY < <(compgen -W "${words[*]}" -- "$word")
}

# Where nothing matches, file names are offered.
complete -o default -F _plumbline clusterbench commsbench gemmbench planner transformerbench
