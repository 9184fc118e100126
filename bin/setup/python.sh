# The Python environment in build/venv. Wheels come in groups, and a finished group leaves a mark.

venv=$root/build/venv
groups=() # those still to install

test_wheels=(numpy safetensors pyyaml)
reader_wheels=(pyte tensorboard) # what reads screens and event files in tests
build_wheels=(nanobind==3.1.0 scikit-build-core==1.2.1)
repair_wheels=(auditwheel==6.8.2 patchelf)
lint_wheels=(ruff==0.14.0 mypy==1.18.2)
trainer_wheels=(transformers==5.27.1 accelerate==1.16.0 peft==0.22.0 lightning==2.6.6 torchmetrics==1.9.0)
ray_wheels=('ray[train]==2.61.0')
torchft_wheel=torchft==0.2.0
# It cannot import the latest of these.
torchft_needs=(opentelemetry-{sdk,exporter-otlp-proto-http}"==1.39.0")

has_venv() {
  [[ -e $venv/marks/venv ]] && "$venv/bin/python" -c 'import pip' 2>/dev/null
}

lacks_venv() {
  [[ ${#groups[@]} != 0 ]] && ! has_venv
}

find_base_python() {
  for base_python in python3 /usr/bin/python3; do
    "$base_python" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
  done
  return 1
}

# want_group NAME WORDS: plans install_NAME, unless it was done.
want_group() {
  [[ -e $venv/marks/$1 ]] && has_venv && return
  groups+=("$1")
  plan+=("download into build/venv: $2")
}

plan_tools() {
  if wants python; then want_group build_tools "${build_wheels[*]} (1 MB)"; fi
  if wants package; then want_group repair_tools "${repair_wheels[*]} (1 MB)"; fi
  if wants tests; then want_group test_tools "${test_wheels[*]} (20 MB)"; fi
  if wants tests; then want_group readers "${reader_wheels[*]} (25 MB)"; fi
  if wants tests; then want_group trainers "${trainer_wheels[*]} (50 MB)"; fi
  if wants lint; then want_group lint_tools "${lint_wheels[*]} (30 MB)"; fi
  if wants rivals; then want_group ray "${ray_wheels[*]} (150 MB)"; fi
  if wants rivals; then want_group torchft "$torchft_wheel ${torchft_needs[*]} (10 MB)"; fi
}

install_build_tools() {
  pip_install "${build_wheels[@]}"
}

install_repair_tools() {
  pip_install "${repair_wheels[@]}"
}

install_test_tools() {
  pip_install "${test_wheels[@]}"
}

install_readers() {
  pip_install "${reader_wheels[@]}"
}

install_trainers() {
  pip_install "${trainer_wheels[@]}"
}

install_lint_tools() {
  pip_install "${lint_wheels[@]}"
}

# In a folder of its own, since the Python that has torch may be the user's.
install_ray() {
  choose_torch_python
  rm -rf "$venv/ray"
  PIP_PYTHON=$torch_python pip_install --target "$venv/ray" "${ray_wheels[@]}"
}

# The same, and without the second torch that its own list would bring.
install_torchft() {
  choose_torch_python
  rm -rf "$venv/torchft"
  PIP_PYTHON=$torch_python pip_install --target "$venv/torchft" "${torchft_needs[@]}" &&
    PIP_PYTHON=$torch_python pip_install --target "$venv/torchft" --no-deps "$torchft_wheel"
}

# Wheels are unpacked beside the build: /tmp is often small, and a killed pip leaves them behind.
pip_install() {
  mkdir -p "$state/tmp"
  TMPDIR=$state/tmp quietly "$venv/bin/python" -I -m pip install --disable-pip-version-check \
    --no-input --no-user --only-binary :all: "$@"
}

# pip takes a package for installed once its metadata is there, but writes INSTALLER only at the end.
forget_half_installed() {
  local metadata
  for metadata in "$venv"/lib/python*/site-packages/*.dist-info; do
    [[ -e $metadata/INSTALLER ]] || rm -rf "$metadata"
  done
  rm -rf "$state/tmp"
}

install_groups() {
  local group
  [[ ${#groups[@]} != 0 ]] || return 0
  if ! has_venv; then
    find_base_python || die "found no Python 3.10 or later with its venv module"
    quietly "$base_python" -I -m venv --clear "$venv" || die "could not make a Python environment in $venv"
    mkdir "$venv/marks"
    touch "$venv/marks/venv"
  fi
  forget_half_installed
  for group in "${groups[@]}"; do
    say "downloading ${group//_/ }"
    "install_$group" || die "pip failed; check the network and the free disk space, and run the command again"
    touch "$venv/marks/$group"
  done
}
