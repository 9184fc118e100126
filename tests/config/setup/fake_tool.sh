#!/usr/bin/env bash
# Stands in for every tool that set-up calls, by the name that it is called with.
# It records its calls in $MACHINE/calls. Files in $MACHINE say what is installed and what goes wrong.
set -euo pipefail

tool=${0##*/}
echo "$tool $*" >>"$MACHINE/calls"

# With a file hold-STEP, a step stops halfway until the file is removed.
hold() {
  [[ -e $MACHINE/hold-$1 ]] || return 0
  echo $$ >"$MACHINE/pid"
  mv "$MACHINE/pid" "$MACHINE/holding-$1"
  while [[ -e $MACHINE/hold-$1 ]]; do sleep 0.02; done
}

install_torch() {
  local site=${0%/bin/*}/lib/python3/site-packages
  local metadata=$site/torch-$1.dist-info
  grep -qw "$1" "$MACHINE/torch-versions"
  # Like pip, it believes the metadata.
  [[ ! -d $metadata ]] || return 0
  mkdir -p "$metadata"
  printf 'Requires-Dist: %s\n' sympy 'cuda-toolkit[cublas,cudart,cupti]==13.0.2; platform_system == "Linux"' \
    'nvidia-nccl-cu13==2.28.9; platform_system == "Linux"' >"$metadata/METADATA"
  hold pip
  cp -r "$MACHINE/wheel" "$site/torch"
  touch "$metadata/INSTALLER"
}

fake_python() {
  case "$*" in
    *"-m venv"*)
      rm -rf "${*: -1}"
      mkdir -p "${*: -1}/bin"
      ln -s "$(readlink -f "$0")" "${*: -1}/bin/python"
      ;;
    *"pip index"*) echo "Available versions: $(<"$MACHINE/torch-versions")" ;;
    *"pip install"*torch==*) [[ $* =~ torch==(.*) ]] && install_torch "${BASH_REMATCH[1]}" ;;
    *find_spec*) if [[ $tool == python ]]; then echo "${0%/bin/*}/lib/python3/site-packages/torch"; else cat "$MACHINE/active-torch"; fi ;;
    *ensurepip*) [[ -e $MACHINE/installed ]] ;;
  esac
}

# The programs that it builds report how they were called.
fake_ninja() {
  [[ $* != *"-t query"* ]] || { [[ -e $MACHINE/toolkit ]] && return; } || return 1
  [[ $* != *" -n "* ]] || return 0
  hold ninja
  [[ ! -e $MACHINE/broken-source ]]
  mkdir -p "$2/bin" "$2/lib" "$2/python/troupe"
  [[ $* != *troupe_python* ]] || touch "$2/python/troupe/_core.so"
  cat >"$2/bin/troupe" <<END
#!/usr/bin/env bash
# built by $$
[[ ! -e /proc/self/fd/9 ]] || echo "the lock leaked"
printf '<%s>' "\$PWD" "\$@" "\$(cat)"
echo "\${0%/*}" >"\$MACHINE/ran-from"
END
  chmod +x "$2/bin/troupe"
  [[ $* == *troupe_command ]] || echo $$ | tee "$2/lib/libtroupe_cuda.so" >"$2/bin/troupe-worker"
}

# Tools that read their input and talk would show it if set-up let them at the user's.
case $tool in
  apt-get | ninja) cat >/dev/null && echo "$tool talks" ;;
esac

case $tool in
  id) cat "$MACHINE/uid" ;;
  sudo) exec "$@" ;;
  apt-get)
    [[ $* != *bible-kjv* ]] || ln -sf "$(readlink -f "$0")" "${0%/*}/bible"
    [[ $* != *satisfy* ]] || { touch "$MACHINE/installed" && hold apt; }
    ;;
  micromamba) [[ $* =~ " --prefix "(.*)" --override" ]] && mkdir "${BASH_REMATCH[1]}" ;;
  bible) echo "In the beginning" ;;
  c++) [[ -e $MACHINE/installed ]] && echo /usr/lib/found.so ;;
  cmake) [[ -e $MACHINE/installed ]] && echo "cmake version 3.25.1" ;;
  python | python3) fake_python "$@" ;;
  ninja) fake_ninja "$@" ;;
  nvidia-smi) if [[ $# == 0 ]]; then echo "CUDA Version: $(<"$MACHINE/driver")"; else echo 9.0; fi ;;
esac
