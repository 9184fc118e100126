# Hands a finished build to bin/troupe.
#
# Programs run from a copy under build/programs that never changes. An agent starts workers from its
# own folder, so a job keeps the code it began with however often the checkout is rebuilt.

# Removes copies that are a day old, named by no stamp, and run by no process on this machine.
remove_unused_copies() {
  local copy in_use
  in_use=$(
    head -qn 1 "$state"/*.stamp 2>/dev/null
    find /proc/[0-9]*/exe -maxdepth 0 -printf '%l\n' 2>/dev/null || true
    grep -hsF "$root/build/programs" /proc/[0-9]*/maps || true
  ) || true
  while IFS= read -r -d '' copy; do
    [[ $in_use == *"$copy"* ]] || rm -rf "$copy"
  done < <(find "$root/build/programs" -mindepth 1 -maxdepth 1 -mtime +0 -print0)
}

# copy_programs FILE...: sets `programs` to a folder, named by their content, that holds them.
copy_programs() {
  local digest partial=$root/build/programs/partial
  digest=$(cd "$root/build" && sha256sum "$@" | sha256sum)
  programs=$root/build/programs/${digest:0:12}
  mkdir -p "$root/build/programs"
  remove_unused_copies
  [[ ! -x $programs/bin/troupe ]] || return 0
  rm -rf "$partial" "$programs"
  mkdir "$partial"
  (cd "$root/build" && cp --reflink=auto --parents "$@" "$partial")
  mv "$partial" "$programs"
}

# write_stamp NEED FINGERPRINT
write_stamp() {
  printf '%s\n%s\n%s' "$programs" "$libtorch" "$2" >"$state/stamp.partial"
  mv "$state/stamp.partial" "$state/$1.stamp"
}

# publish SOURCE_FINGERPRINT
publish() {
  local files=(bin/troupe)
  if [[ -d $root/build/lib/s3 ]]; then
    mapfile -t -O "${#files[@]}" files < <(cd "$root/build" && find lib/s3 -type f | sort)
  fi
  if wants worker tests; then
    files+=(bin/troupe-worker)
    if gpu_suits_libtorch && has_target troupe_cuda; then files+=(lib/libtroupe_cuda.so); fi
  fi
  if wants python; then
    mapfile -t -O "${#files[@]}" files < <(cd "$root/build" && find -L python/troupe -type f ! -name '*.pyc' | sort)
  fi
  copy_programs "${files[@]}"
  write_stamp command "$1"
  if wants worker tests; then write_stamp worker "$1"$'\n'"$(worker_fingerprint "$libtorch")"; fi
  if wants python && [[ $script_python == "${PYTHON_EXEC:-$torch_python}" ]]; then
    type -P "$script_python" >"$state/python"
    write_stamp python "$1"$'\n'"$(worker_fingerprint "$libtorch")"$'\n'"PYTHON_EXEC=${PYTHON_EXEC-}"
  fi
}
