# Kubernetes's own programs, which check the shipped manifests in a test. Debian lacks the servers.

kubernetes=$root/build/kubernetes
kubernetes_packages=(kubernetes-server=1.34 kubernetes-client=1.34 etcd)
kubernetes_planned=

plan_kubernetes() {
  [[ ${TROUPE_KUBERNETES-} == ON && ! -e $kubernetes/installed ]] || return 0
  if plan_from_conda "$kubernetes" "160 MB" "${kubernetes_packages[@]}"; then
    kubernetes_planned=yes
  else
    say "the check of the Kubernetes manifests is skipped, as it needs micromamba. $how_to_get_micromamba"
  fi
}

install_kubernetes() {
  [[ -n $kubernetes_planned ]] || return 0
  say "downloading Kubernetes"
  install_from_conda "$kubernetes" "${kubernetes_packages[@]}" || micromamba_failed
}
