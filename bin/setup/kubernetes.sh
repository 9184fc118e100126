# Kubernetes's own programs, which check the shipped manifests in a test. Debian lacks the servers.

kubernetes=$root/build/kubernetes
kubernetes_packages=(kubernetes-server=1.34 kubernetes-client=1.34 etcd)
micromamba= # its path, if they are to be installed

plan_kubernetes() {
  [[ ${TROUPE_KUBERNETES-} == ON && ! -e $kubernetes/installed ]] || return 0
  if micromamba=$(type -P "${MAMBA_EXE:-micromamba}"); then
    plan+=("download into build/kubernetes, from conda-forge: ${kubernetes_packages[*]} (160 MB)")
  else
    say "the check of the Kubernetes manifests is skipped, as it needs micromamba. Unpack bin/micromamba from conda-forge's package of that name, and put it on PATH or name it in MAMBA_EXE"
  fi
}

install_kubernetes() {
  local downloads=$state/mamba
  [[ -n $micromamba ]] || return 0
  say "downloading Kubernetes"
  rm -rf "$kubernetes" "$downloads"
  quietly "$micromamba" create --yes --root-prefix "$downloads" --prefix "$kubernetes" \
    --override-channels --channel conda-forge "${kubernetes_packages[@]}" ||
    die "micromamba failed; check the network and the free disk space, and run the command again"
  rm -rf "$downloads"
  touch "$kubernetes/installed"
}
