#!/usr/bin/env bash
# Usage: s3_server.sh FOLDER HOST:PORT
#
# Becomes an S3 server with the bucket "bucket", which keeps its data in FOLDER. It first prints what
# a client needs, as NAME=VALUE lines, and is ready when it prints a line that begins with "API:".
# With public.crt and private.key in FOLDER/certs it speaks HTTPS. Run it in a network namespace.
set -euo pipefail

root=$(readlink -f -- "$(dirname "$0")/../..")
folder=$1 address=$2 scheme=http
[[ ! -e $folder/certs/public.crt ]] || scheme=https
mkdir -p "$folder/data/bucket"

export MINIO_ROOT_USER=test-access-key MINIO_ROOT_PASSWORD=test-secret-of-the-server
export MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CI_CD=on AWS_EC2_METADATA_DISABLED=true
# The two files do not exist, and so hide the settings of whoever runs the tests.
cat <<END
AWS_ENDPOINT_URL=$scheme://$address
AWS_ACCESS_KEY_ID=$MINIO_ROOT_USER
AWS_SECRET_ACCESS_KEY=$MINIO_ROOT_PASSWORD
AWS_REGION=us-east-1
AWS_EC2_METADATA_DISABLED=true
AWS_CONFIG_FILE=$folder/config
AWS_SHARED_CREDENTIALS_FILE=$folder/credentials
END
exec "$root/build/s3-server/bin/minio" server --address "$address" --certs-dir "$folder/certs" \
  "$folder/data" 2>&1
