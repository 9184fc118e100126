#!/usr/bin/env bash
# Usage: container.sh ROOT UID GID GROUP [SOURCE TARGET ro|rw]... -- [NAME=VALUE]... COMMAND...
# In a new mount namespace: runs the command as a container does, on a read-only root that holds
# the system's programs and the given mounts, with no privilege and only the given variables.
set -euo pipefail

root=$1 uid=$2 gid=$3 group=$4
shift 4

# bind SOURCE TARGET ro|rw
bind() {
  mkdir -p "$root${2%/*}"
  if [[ -d $1 ]]; then mkdir -p "$root$2"; else [[ -e $root$2 ]] || : >"$root$2"; fi
  mount --rbind -o "$3" "$1" "$root$2"
}

umask 022
mount -t tmpfs -o mode=755 root "$root"
mkdir -p "$root"/{proc,sys,dev/shm}
mount -t proc proc "$root/proc"
mount -t tmpfs -o size=64m shm "$root/dev/shm"
for path in /usr /bin /lib /lib64 /etc/ld.so.cache /etc/alternatives /dev/null /dev/urandom; do
  if [[ -L $path ]]; then cp -P "$path" "$root$path"; elif [[ -e $path ]]; then bind "$path" "$path" ro; fi
done
while [[ $1 != -- ]]; do
  bind "$1" "$2" "$3"
  shift 3
done
shift
mount -o remount,bind,ro "$root"
exec unshare --root "$root" --wd /job setpriv --reuid "$uid" --regid "$gid" --groups "$group" \
  --no-new-privs --bounding-set -all env -i "$@"
