# Configures and builds.

preset=default

build_folder() {
  if [[ $preset == default ]]; then echo "$root/build"; else echo "$root/build/$preset"; fi
}

# cached NAME: its value in CMake's cache.
cached() {
  sed -n "s/^$1:[A-Z]*=//p" "$(build_folder)/CMakeCache.txt" 2>/dev/null || true
}

has_target() {
  ninja -C "$(build_folder)" -t query "$1" >/dev/null 2>&1
}

plan_build() {
  local what="the troupe command" core_minutes=4
  if wants tests; then
    what="troupe and its tests" core_minutes=20
    [[ -z ${TROUPE_TARGETS-} && ! -e $(build_folder)/tests/libtroupe_test_main.a ]] || return 0
  elif wants worker; then
    what="troupe and its worker program" core_minutes=7
    [[ ! -e $root/build/bin/troupe-worker ]] || return 0
  elif [[ -e $root/build/bin/troupe ]]; then
    return 0
  fi
  plan+=("build $what (about $((core_minutes / $(build_jobs) + 1)) minutes, less if ccache has seen it)")
}

# Sets `options`. What an earlier command turned on stays on, so that commands do not undo each other.
choose_options() {
  options=()
  if wants worker tests; then
    options=(-DTROUPE_WORKER=ON "-DTORCH_ROOT=$libtorch" "-DTROUPE_CUDA=${TROUPE_CUDA:-AUTO}")
  elif ! is_usable_libtorch "$(cached TORCH_ROOT)"; then
    options=(-DTROUPE_WORKER=OFF -DTROUPE_TESTS=OFF)
  fi
  options+=("-DTROUPE_S3=${TROUPE_S3:-AUTO}")
  if wants python && [[ $preset == default ]]; then
    choose_script_python
    options+=("-DTROUPE_PYTHON=$(type -P "$script_python")" "-Dnanobind_DIR=$("$venv/bin/python" -I -m nanobind --cmake_dir)")
  fi
  if wants tests; then options+=(-DTROUPE_TESTS=ON "-DTROUPE_TEST_PYTHON=$venv/bin/python"); fi
}

configure() {
  local home
  # CMake refuses the cache of a checkout that was moved or copied.
  home=$(cached CMAKE_HOME_DIRECTORY)
  [[ $home == "$root" ]] || rm -rf "$(build_folder)"/{CMakeCache.txt,CMakeFiles}
  choose_options
  quietly cmake -S "$root" --preset "$preset" "${options[@]}" || die "CMake could not configure the build"
}

compile() {
  local targets=(troupe_command) ninja=(ninja -C "$(build_folder)" -j "$(build_jobs)")
  if wants tests; then
    read -ra targets <<<"${TROUPE_TARGETS:-all}"
  elif wants worker; then
    targets+=(troupe_worker_program)
    if wants python; then targets+=(troupe_python); fi
    if wants package; then targets+=(troupe troupe_wheel); fi
    if wants bench; then targets+=(idle_worker read_data draw_epoch {graph,group,world}_driver); fi
    if gpu_suits_libtorch && has_target troupe_cuda; then targets+=(troupe_cuda); fi
  fi
  if [[ -d $(build_folder)/lib/s3 ]]; then targets+=(troupe_s3); fi
  [[ $("${ninja[@]}" -n "${targets[@]}" 2>&1) != *"no work to do"* ]] || return 0
  say "building"
  interruptible "${ninja[@]}" "${targets[@]}" || die "the build failed"
}
