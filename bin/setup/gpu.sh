# Whether this machine has a GPU, and what to do when it cannot be used.

# Sets `driver_cuda` to the major version of the newest CUDA that the driver runs, and `capability`
# to that of the best card; both to nothing with no working GPU.
probe_gpu() {
  driver_cuda=$(nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA[A-Za-z ]* Version: *([0-9]+).*/\1/p' | sed -n 1p) || true
  capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sort -V | tail -n 1) || true
}

# The major version of the CUDA that libtorch was built for; empty if it is a CPU build.
libtorch_cuda() {
  if [[ -z $libtorch ]]; then
    echo "$pinned_cuda"
  else
    grep -saoE 'libcudart[-0-9a-f]*\.so\.[0-9]+' "$libtorch/lib/libc10_cuda.so" | sed -n '1s/.*\.//p' || true
  fi
}

has_nvidia_card() {
  local vendor
  for vendor in /sys/bus/pci/devices/*/vendor; do
    [[ -r $vendor && $(<"$vendor") == 0x10de && $(<"${vendor%vendor}class") == 0x03* ]] && return
  done
  return 1
}

# Prints why a GPU of this machine cannot be used, and the cure; nothing if all is well.
gpu_obstacle() {
  local wanted
  local cuda_12="activate a Python environment with torch 2.10, which is built for CUDA 12"
  wanted=$(libtorch_cuda)
  if [[ -z $driver_cuda ]]; then
    if has_program nvidia-smi || has_nvidia_card; then
      echo "no NVIDIA driver answers. Install or repair it until nvidia-smi lists the card; give a container access to the GPU"
    fi
  elif [[ -z $wanted ]]; then
    echo "the libtorch in $libtorch is built for CPUs only. Set TORCH_ROOT to a CUDA build, or unset it and leave that Python environment"
  elif ((driver_cuda < wanted)); then
    echo "libtorch needs CUDA $wanted, and the driver runs only CUDA $driver_cuda. Update the driver (580 or later for CUDA 13), or $cuda_12"
  elif ((wanted >= 13)) && [[ $capability == [0-9]* ]] && ! at_least "$capability" 7.5; then
    echo "CUDA $wanted has dropped cards of compute capability $capability; $cuda_12"
  fi
}

gpu_suits_libtorch() {
  [[ ${TROUPE_CUDA-} != OFF && -n $driver_cuda && -z $(gpu_obstacle) ]]
}

report_unusable_gpu() {
  local obstacle
  [[ ${TROUPE_CUDA-} != OFF ]] || return 0
  obstacle=$(gpu_obstacle)
  if gpu_suits_libtorch && ! has_target troupe_cuda; then
    obstacle="CUDA's or NCCL's headers were not found. Install the CUDA $(libtorch_cuda) toolkit and NCCL 2.27 or later (TROUPE_CUDA=ON shows which file is missing)"
  fi
  [[ -z $obstacle ]] || say "the GPU cannot be used: $obstacle. Until then, train with --set job.device=cpu"
}
