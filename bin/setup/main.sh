# Set-up, shared by bin/troupe, bin/test, bin/package, bin/fuzz, bench/run and .ci/lint. They set
# `root` and call set_up.

# shellcheck source-path=SCRIPTDIR
source "$root/bin/setup/needs.sh"
source "$root/bin/setup/current.sh"
source "$root/bin/setup/steps.sh"
source "$root/bin/setup/system.sh"
source "$root/bin/setup/python.sh"
source "$root/bin/setup/conda.sh"
source "$root/bin/setup/kubernetes.sh"
source "$root/bin/setup/s3.sh"
source "$root/bin/setup/libtorch.sh"
source "$root/bin/setup/gpu.sh"
source "$root/bin/setup/build.sh"
source "$root/bin/setup/publish.sh"

# wants NEED...: whether set_up was asked for any of them.
wants() {
  local one
  for one in "$@"; do [[ $needs != *" $one "* ]] || return 0; done
  return 1
}

make_plan() {
  local downloads
  if wants worker tests; then plan_libtorch; fi
  plan_tools
  if wants command worker tests; then plan_s3_client; fi
  if wants tests bench; then plan_s3_server; fi
  if wants tests; then plan_kubernetes; fi
  # The system's packages depend on the wheels that are planned, but are installed before them.
  downloads=("${plan[@]}")
  plan=()
  plan_system
  plan+=("${downloads[@]}")
  if wants command worker tests; then plan_build; fi
}

build_and_publish() {
  local sources
  # Taken first, so that a file saved during the build makes the next command build again.
  sources=$(source_fingerprint)
  if wants worker tests; then choose_libtorch; fi
  configure
  if wants worker tests; then report_unusable_gpu; fi
  compile
  if ! wants tests || [[ $preset == default && -z ${TROUPE_TARGETS-} ]]; then publish "$sources"; fi
}

# set_up NEED...: each is command, worker, python, tests, data, text, lint, bench, rivals, fuzz or
# package. It leaves the caller's standard input unread and its standard output unwritten.
set_up() {
  needs=" $* "
  if wants tests bench package; then needs+="python "; fi
  if wants python; then needs+="worker "; fi
  trap 'on_signal 130' INT
  trap 'on_signal 143' TERM
  trap 'on_signal 129' HUP
  take_lock
  make_plan
  announce_plan
  install_system
  write_text
  install_groups
  install_s3
  install_kubernetes
  if wants command worker tests; then build_and_publish; fi
  release_lock
  trap - INT TERM HUP
} </dev/null >&2
