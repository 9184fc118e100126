# Chooses libtorch: TORCH_ROOT, else the active Python's, else a wheel in build/venv.

pinned_torch=2.11.0
pinned_cuda=13
oldest_torch=2.10
libtorch= # its folder; empty while the wheel is yet to come

# torch_version FOLDER, as MAJOR.MINOR.
torch_version() {
  sed -n 's/^#define TORCH_VERSION_M\(AJ\|IN\)OR //p' "$1/include/torch/headeronly/version.h" \
    "$1/include/torch/csrc/api/include/torch/version.h" 2>/dev/null | paste -sd . | cut -d . -f 1,2
}

is_usable_libtorch() {
  [[ -e $1/lib/libtorch_cpu.so ]] && at_least "$(torch_version "$1")" "$oldest_torch"
}

# torch_of PYTHON: the folder of its torch, which is not imported, as that takes seconds.
torch_of() {
  (cd / && "$1" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])') 2>/dev/null || true
}

# Sets `libtorch`, and `own_wheel` if it is to come from build/venv.
choose_libtorch() {
  own_wheel=
  if [[ -n ${TORCH_ROOT-} ]]; then
    libtorch=$(readlink -m -- "$TORCH_ROOT")
    is_usable_libtorch "$libtorch" ||
      die "TORCH_ROOT ($TORCH_ROOT) holds no libtorch $oldest_torch or later. Name the folder that has lib/libtorch_cpu.so and include/, or unset it" 2
    return
  fi
  libtorch=$(torch_of python3)
  if [[ $libtorch == "$venv"/* ]] || ! is_usable_libtorch "$libtorch"; then
    own_wheel=yes
    libtorch=
    [[ ! -e $venv/marks/torch ]] || libtorch=$(torch_of "$venv/bin/python")
  fi
}

# Sets `torch_python` to the Python that libtorch belongs to, or else to that of build/venv.
choose_torch_python() {
  for torch_python in python3 "${libtorch%/lib/python*}/bin/python"; do
    [[ -z $own_wheel && $(torch_of "$torch_python") -ef $libtorch ]] && return
  done
  torch_python=$venv/bin/python
}

# Sets `script_python` to the one that scripts run in, and that the package is built for.
choose_script_python() {
  choose_torch_python
  script_python=${PYTHON_EXEC:-$torch_python}
  if wants tests; then script_python=$venv/bin/python; fi
}

plan_libtorch() {
  local whole=
  choose_libtorch
  probe_gpu
  if wants python && ! wants package; then
    choose_script_python
    [[ $script_python != "$venv/bin/python" ]] || whole=yes
  fi
  if [[ -n $own_wheel ]] && gpu_suits_libtorch; then whole=yes; fi
  if [[ -n $own_wheel$whole ]]; then
    want_group torch "the torch $pinned_torch wheel (550 MB, 1 to 5 minutes)"
  fi
  if [[ -n $whole ]]; then
    want_group torch_dependencies "torch's CUDA libraries and other dependencies (2.2 GB, 3 to 15 minutes)"
  fi
  if [[ -n $own_wheel && ${TROUPE_CUDA-} != OFF ]] && { wants tests package || gpu_suits_libtorch; }; then
    want_group cuda_headers "NCCL and CUDA's headers, to build the CUDA module (200 MB)"
  fi
}

# Reads versions, and prints the usable one that is nearest to the pinned one; of two, the later.
nearest_version() {
  local major minor patch want_major want_minor _
  IFS=. read -r want_major want_minor _ <<<"$pinned_torch"
  while IFS=. read -r major minor patch; do
    at_least "$major.$minor" "$oldest_torch" || continue
    local distance=$(((major - want_major) * 100 + minor - want_minor))
    echo "${distance#-} $major.$minor.$patch"
  done | sort -k1,1n -k2,2Vr | sed -n '1s/.* //p'
}

# wheel_requirements PATTERN: what the wheel's metadata asks for, by the start of the name.
wheel_requirements() {
  sed -nE "s/^Requires-Dist: (($1)[^;]*).*/\1/p" "$venv"/lib/python*/site-packages/torch-*.dist-info/METADATA
}

# cuda_wheels PARTS PATTERN: torch 2.11 names CUDA's wheels as parts of cuda-toolkit, 2.10 one by one.
cuda_wheels() {
  wheel_requirements "cuda-toolkit|$2" | sed -E "s/^cuda-toolkit\[[^]]*\]/cuda-toolkit[$1]/"
}

install_torch() {
  local offered nearest wheels
  if ! pip_install --no-deps "torch==$pinned_torch"; then
    offered=$("$venv/bin/python" -I -m pip index versions torch 2>/dev/null |
      sed -n 's/^Available versions: //p' | grep -oE '[0-9]+\.[0-9]+\.[0-9]+') || return
    # If it is offered, the download failed, and another version would be no cure.
    ! grep -qxF "$pinned_torch" <<<"$offered" || return
    nearest=$(nearest_version <<<"$offered")
    [[ -n $nearest ]] || die "pip offers no torch $oldest_torch or later for this machine; set TORCH_ROOT to a libtorch"
    say "torch $pinned_torch is not to be had; taking $nearest"
    pip_install --no-deps "torch==$nearest" || return
  fi
  # libtorch_cpu links these two, GPU or not.
  mapfile -t wheels < <(cuda_wheels cudart,cupti 'nvidia-cuda-(runtime|cupti)')
  [[ ${#wheels[@]} == 0 ]] || pip_install "${wheels[@]}"
}

# The installed torch satisfies this, so pip adds only what it depends on. It warns without NumPy.
install_torch_dependencies() {
  pip_install torch numpy
}

install_cuda_headers() {
  local wheels
  mapfile -t wheels < <(cuda_wheels crt,cccl nvidia-nccl)
  if [[ ${wheels[*]} == *-cu12* ]]; then wheels+=(nvidia-cuda-nvcc-cu12 nvidia-cuda-cccl-cu12); fi
  [[ ${#wheels[@]} == 0 ]] || pip_install "${wheels[@]}"
}
