# Packs the finished build as a wheel, without compiling it a second time.

# make_wheel STAGING: prints the file's path. CPack has left the archive's tree in that folder.
make_wheel() {
  local tree=$1/wheel/troupe binary left_out=()
  quietly cmake --install "$root/build" --component wheel --prefix "$1/wheel" || die "CMake could not gather the wheel's files"
  cp -rL "$1"/_CPack_Packages/*/TGZ/*/share/troupe/licenses "$tree/share/"
  cp "$venv"/lib/python*/site-packages/nanobind-*.dist-info/licenses/LICENSE "$tree/share/licenses/nanobind.txt"
  while IFS= read -r -d '' binary; do
    strip --strip-unneeded "$binary"
  done < <(find "$tree" -type f \( -name '*.so' -o -path '*/bin/*' \) -print0)
  cd "$root" || return
  # The tool is pure Python, so it runs in the one whose tag the wheel must have.
  PYTHONPATH=$(echo "$venv"/lib/python*/site-packages) SKBUILD_WHEEL_CMAKE=false SKBUILD_WHEEL_PLATLIB=true \
    SKBUILD_SDIST_INCLUSION_MODE=manual SKBUILD_WHEEL_PACKAGES=$tree quietly "$script_python" -B -c \
    'import sys, scikit_build_core.build as b; b.build_wheel(sys.argv[1])' "$1/plain" || die "could not make the wheel"
  # These are torch's, and are found when a worker starts.
  for binary in torch c10 cudart nccl; do left_out+=(--exclude "lib$binary*"); done
  PATH=$venv/bin:$PATH quietly auditwheel repair "${left_out[@]}" --wheel-dir "$1/repaired" "$1"/plain/*.whl ||
    die "auditwheel could not add the libraries to the wheel"
  echo "$1"/repaired/*.whl
}
