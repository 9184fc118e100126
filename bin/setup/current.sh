# Whether the build is current. This runs on every call, so it asks neither CMake nor Python.
#
# A finished build leaves a stamp, build/setup/NEED.stamp, with three parts: the folder of its
# programs, its libtorch, and the fingerprint of all that it was built from. A stamp in another
# format counts as stale, since these scripts are part of the fingerprint.

state=$root/build/setup

# The sources, by size and time, and what decides whether the S3 module is built.
source_fingerprint() {
  printf '%s\n' "$root" "TROUPE_S3=${TROUPE_S3-}"
  [[ -e $root/build/s3-client/installed ]] || type -P "${MAMBA_EXE:-micromamba}" || true
  find "$root"/{CMakeLists.txt,CMakePresets.json,cmake,bin,cli,actors,model,net,config,base,include,python} -type f \
    \( -name '*.[ch]pp' -o -name '*.h' -o -name '*.cmake' -o -name '*.txt' -o -name '*.json' \
    -o -name '*.in' -o -name '*.map' -o -name '*.sh' -o -name '*.py' -o -name '*.pyi' \) -printf '%P %s %T@\n'
}

# worker_fingerprint LIBTORCH: what decides the choice of libtorch and of GPU support.
worker_fingerprint() {
  local driver=
  [[ ! -r /sys/module/nvidia/version ]] || read -r driver </sys/module/nvidia/version
  printf '%s\n' "TORCH_ROOT=${TORCH_ROOT-}" "TROUPE_CUDA=${TROUPE_CUDA-}" "driver=$driver"
  type -P nvidia-smi || true
  [[ -n ${TORCH_ROOT-} ]] || type -P python3 || true
  stat -Lc '%s %Y' -- "$1/lib/libtorch_cpu.so" 2>/dev/null || true
}

# is_current command|worker|python: if so, sets `programs` to the folder that holds bin/troupe.
is_current() {
  local libtorch recorded now
  [[ -r $state/$1.stamp ]] || return 1
  {
    IFS= read -r programs
    IFS= read -r libtorch
    IFS= read -r -d '' recorded || true
  } <"$state/$1.stamp"
  now=$(
    source_fingerprint
    [[ $1 == command ]] || worker_fingerprint "$libtorch"
    [[ $1 != python ]] || echo "PYTHON_EXEC=${PYTHON_EXEC-}"
  )
  [[ $recorded == "$now" && -x $programs/bin/troupe ]]
}
