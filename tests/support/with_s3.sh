#!/usr/bin/env bash
# Usage: with_s3.sh COMMAND...
#
# Runs a test that starts s3_server.sh: where there is only loopback, and without the user's AWS
# variables. If it cannot, the test is skipped, or with TROUPE_S3_SERVER=ON it fails.
set -euo pipefail

root=$(readlink -f -- "$(dirname "$0")/../..")

give_up() {
  if [[ ${TROUPE_S3_SERVER-} == ON ]]; then
    echo "cannot test S3, which $1" >&2
    exit 1
  fi
  echo "SKIPPED: a test of S3, which $1"
  exit
}

[[ -e $root/build/s3-server/installed ]] || give_up "needs a server; TROUPE_S3_SERVER=ON installs it"
[[ -e $root/build/s3-client/installed ]] || give_up "needs the S3 module; TROUPE_S3=ON builds it"

unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true ISOLATED=yes
isolate=(unshare --net --uts --mount)
"${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
# shellcheck disable=SC2016 # The inner shell expands them.
isolate+=(sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh)
"${isolate[@]}" true 2>/dev/null || give_up "needs a network namespace"
exec "${isolate[@]}" "$@"
