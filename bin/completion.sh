# Completion of troupe's commands, options, job numbers, settings and paths, for bash.

# The program prints the ways to go on with the line, one each.
_troupe() {
  local rest
  COMPREPLY=()
  while IFS= read -r rest; do
    COMPREPLY+=("$2$rest")
  done < <("${1/#\~/$HOME}" completion "--line=${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}

complete -o nospace -F _troupe troupe
