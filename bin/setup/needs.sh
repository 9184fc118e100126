# What a command line of bin/troupe needs from set-up. This runs on every call, so it is brief.

fashion_mnist=/usr/share/datasets/fashion-mnist

asks_for_help() {
  local word
  [[ ${1-} != help ]] || return 0
  for word in "$@"; do
    case $word in
      --help | -h) return 0 ;;
      --) break ;;
    esac
  done
  return 1
}

has_data_set() {
  [[ -e $fashion_mnist/train-images-idx3-ubyte.gz ]]
}

# Whether the arguments of `run`, or a job file among them, train on Debian's Fashion-MNIST.
names_data_set() {
  local word named=1
  for word in "$@"; do
    if [[ $word == *"$fashion_mnist"* ]]; then
      return 0
    elif [[ $word == *data.train=* ]]; then
      return 1
    elif [[ -f $word ]] && grep -qsF -e "$fashion_mnist" -- "$word"; then
      named=0
    fi
  done
  return "$named"
}

# Sets build_need to `command` or `worker`, and data_need to `data` or nothing.
# shellcheck disable=SC2034 # bin/troupe reads them.
find_needs() {
  local word
  build_need="command"
  data_need=
  ! asks_for_help "$@" || return 0
  case ${1-} in
    console | agent | up | daemon) build_need=worker ;;
    run)
      # With no job file to be found, the command alone can say so, and much sooner.
      for word in "${@:2}"; do
        [[ ! -e $word ]] || build_need=worker
      done
      if ! has_data_set && names_data_set "${@:2}"; then data_need=data; fi
      ;;
  esac
}
