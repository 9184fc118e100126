# AWS's client libraries, for the S3 module, and a server to test it against. Debian has neither.

s3_client=$root/build/s3-client
# They run on the OpenSSL that troupe links, since a process has room for only one. Later builds of
# s2n need OpenSSL 3.4.
s3_client_packages=(aws-c-auth=0.8 s2n=1.5.7)
s3_client_planned=

s3_server=$root/build/s3-server
s3_server_planned=

plan_s3_client() {
  [[ ${TROUPE_S3-} != OFF && ! -e $s3_client/installed ]] || return 0
  if plan_from_conda "$s3_client" "6 MB" "${s3_client_packages[@]}"; then
    s3_client_planned=yes
  elif [[ ${TROUPE_S3-} == ON ]]; then
    die "TROUPE_S3=ON needs micromamba. $how_to_get_micromamba"
  fi
}

plan_s3_server() {
  [[ ${TROUPE_S3_SERVER-} == ON && ! -e $s3_server/installed ]] || return 0
  plan_from_conda "$s3_server" "33 MB" minio-server ||
    die "TROUPE_S3_SERVER=ON needs micromamba. $how_to_get_micromamba"
  s3_server_planned=yes
}

install_s3() {
  if [[ -n $s3_client_planned ]]; then
    say "downloading the S3 client"
    if ! install_from_conda "$s3_client" "${s3_client_packages[@]}"; then
      [[ ${TROUPE_S3-} != ON ]] || micromamba_failed
      say "micromamba failed, so this build cannot use s3:// places; with TROUPE_S3=ON it tries again"
    fi
  fi
  if [[ -n $s3_server_planned ]]; then
    say "downloading the S3 server"
    install_from_conda "$s3_server" minio-server || micromamba_failed
  fi
}
