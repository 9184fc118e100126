# How set-up talks, waits for its turn and runs long steps.

log=$state/log
plan=()
child=

say() {
  printf 'troupe: %s\n' "$1" >&2
}

# die MESSAGE [STATUS]
die() {
  say "$1"
  exit "${2:-1}"
}

# at_least HAVE WANT, for dotted versions.
at_least() {
  [[ -n $1 ]] && printf '%s\n' "$2" "$1" | sort -C -V
}

announce_plan() {
  [[ ${#plan[@]} != 0 ]] || return 0
  say "setting up. It is safe to interrupt this and to start it again. It will:"
  printf '  - %s\n' "${plan[@]}" >&2
}

# Steps inherit descriptor 9, so that one which outlives a killed script still holds the lock.
take_lock() {
  mkdir -p "$state" 2>/dev/null || true
  [[ -w $state ]] ||
    die "cannot write to $state; use a checkout of your own, or mend the folder's owner"
  exec 9>"$state/lock"
  if ! flock -n 9; then
    say "waiting for another set-up of this checkout to end"
    interruptible flock 9
  fi
  : >"$log"
}

release_lock() {
  exec 9>&-
}

# on_signal STATUS
on_signal() {
  trap '' INT TERM HUP
  if [[ -n $child ]]; then
    kill -TERM "$child" 2>/dev/null || true
    wait "$child" 2>/dev/null || true
  fi
  die "set-up was interrupted; the same command goes on from here" "$1"
}

# Runs a program in the background, because bash holds signals back while one is in the foreground.
interruptible() {
  local status=0
  "$@" &
  child=$!
  wait "$child" || status=$?
  child=
  return "$status"
}

become_logged() {
  exec "$@" >"$log" 2>&1
}

# Runs a program whose output matters only if it fails.
quietly() {
  interruptible become_logged "$@" || {
    tail -n 40 "$log" >&2
    return 1
  }
}

# The number of compilers to run at once: one for each core, if there is 2 GB of memory for each.
build_jobs() {
  local cores bytes quota period limit
  cores=$(env -u OMP_NUM_THREADS nproc)
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) * 1024))
  # A container sees all of its host, but may use less.
  if read -r quota period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    limit=$(((quota + period - 1) / period))
    cores=$((limit < cores ? limit : cores))
  fi
  if read -r limit 2>/dev/null </sys/fs/cgroup/memory.max && [[ $limit != max ]]; then
    bytes=$((limit < bytes ? limit : bytes))
  fi
  limit=$((bytes / 2000000000))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((limit < 1 ? 1 : limit < cores ? limit : cores))}"
}
