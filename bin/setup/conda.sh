# What Debian lacks comes from conda-forge, through micromamba.

micromamba= # its path, once something is planned
conda_downloads=$state/mamba
how_to_get_micromamba="Unpack bin/micromamba from conda-forge's package of that name, and put it on PATH or name it in MAMBA_EXE"

# plan_from_conda FOLDER SIZE PACKAGE...: fails without micromamba.
plan_from_conda() {
  micromamba=$(type -P "${MAMBA_EXE:-micromamba}") || return 1
  plan+=("download into ${1#"$root/"}, from conda-forge: ${*:3} ($2)")
}

# install_from_conda FOLDER PACKAGE...: also keeps each package's licence, in FOLDER/licenses.
install_from_conda() {
  local licence package
  rm -rf "$1" "$conda_downloads"
  quietly "$micromamba" create --yes --root-prefix "$conda_downloads" --prefix "$1" \
    --override-channels --channel conda-forge "${@:2}" || return 1
  mkdir -p "$1/licenses" "$conda_downloads"
  while IFS= read -r -d '' licence; do
    package=${licence%/info/licenses/*}
    cat "$licence" >>"$1/licenses/${package##*/}.txt"
  done < <(find "$conda_downloads" -type f -path '*/info/licenses/*' -print0)
  rm -rf "$conda_downloads"
  touch "$1/installed"
}

micromamba_failed() {
  die "micromamba failed; check the network and the free disk space, and run the command again"
}
