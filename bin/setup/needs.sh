# What a command line of bin/troupe needs from set-up. This runs on every call, so it is brief.

fashion_mnist=/usr/share/datasets/fashion-mnist
bible_text=build/data/bible-kjv.txt # in the checkout

asks_for_help() {
  local word
  [[ ${1-} != help ]] || return 0
  # A later --help may be the script's.
  if [[ ${1-} == launch ]]; then set -- "${2-}"; fi
  for word in "$@"; do
    case $word in
      --help | -h) return 0 ;;
      -- | *.py) break ;;
    esac
  done
  return 1
}

has_data_set() {
  [[ -e $fashion_mnist/train-images-idx3-ubyte.gz ]]
}

has_text() {
  [[ -s $root/$bible_text ]]
}

# names_data PATH ARGUMENT...: whether the arguments of `run`, or a job file among them, train on it.
names_data() {
  local word named=1
  for word in "${@:2}"; do
    if [[ $word == *"$1"* ]]; then
      return 0
    elif [[ $word == *data.train=* ]]; then
      return 1
    elif [[ -f $word ]] && grep -qsF -e "$1" -- "$word"; then
      named=0
    fi
  done
  return "$named"
}

# Sets build_need to `command`, `worker` or `python`, and data_need to `data`, `text` or nothing.
# shellcheck disable=SC2034 # bin/troupe reads them.
find_needs() {
  local word
  build_need="command"
  data_need=
  ! asks_for_help "$@" || return 0
  case ${1-} in
    console | doctor | agent | up | daemon) build_need=worker ;;
    predict | generate) [[ $# == 1 ]] || build_need=worker ;;
    run)
      # With no job file to be found, the command alone can say so, and much sooner.
      for word in "${@:2}"; do
        [[ ! -e $word ]] || build_need=worker
        [[ $word != *.py || ! -f $word ]] || build_need=python
        [[ $word != *.py ]] || break
      done
      if ! has_data_set && names_data "$fashion_mnist" "${@:2}"; then data_need=data; fi
      if ! has_text && names_data "$bible_text" "${@:2}"; then data_need=text; fi
      ;;
  esac
}
