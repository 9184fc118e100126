# Runs while installing, with the variables that Install.cmake sets. It points the installed binaries
# at lib/troupe, and fills that folder with the libraries that they need.

cmake_policy(VERSION 3.25)

set(troupe_licences "${CMAKE_INSTALL_PREFIX}/share/troupe/licenses")

# Installs the licence of the Debian package that FILE belongs to, and the texts that it refers to.
function(troupe_install_licence file)
  file(REAL_PATH "${file}" real)
  # dpkg knows some files by their paths from before /lib became a link to /usr/lib.
  string(REGEX REPLACE "^/usr/lib/" "/lib/" unmerged "${real}")
  execute_process(COMMAND dpkg-query --search "${real}" "${unmerged}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:, ]+" package "${owner}")
  set(copyright "/usr/share/doc/${package}/copyright")
  if(NOT EXISTS "${copyright}")
    message(WARNING "Found no licence for ${file}; add it to share/troupe/licenses before you pass this on")
    return()
  endif()
  file(REAL_PATH "${copyright}" copyright)
  # Named with the version, since a licence may promise the source of exactly that one.
  execute_process(COMMAND dpkg-query --show "--showformat=\${Version}\n" "${package}"
    OUTPUT_VARIABLE versions)
  string(REGEX MATCH "[^:\n]+\n" version "${versions}")
  string(STRIP "${version}" version)
  file(INSTALL "${copyright}" DESTINATION "${troupe_licences}" RENAME "${package}_${version}.txt")
  file(READ "${copyright}" text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[-.A-Za-z0-9]*[A-Za-z0-9]" references "${text}")
  list(REMOVE_DUPLICATES references)
  foreach(reference IN LISTS references)
    if(EXISTS "${reference}")
      file(INSTALL "${reference}" DESTINATION "${troupe_licences}/common-licenses" FOLLOW_SYMLINK_CHAIN)
    endif()
  endforeach()
endfunction()

function(troupe_carry_libraries)
  list(TRANSFORM troupe_binaries PREPEND "${troupe_build}/")
  # Every system has the C and C++ runtimes; libtorch and CUDA are found when a worker starts.
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${troupe_binaries} RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|util|pthread|gcc_s|stdc\\+\\+)\\.so"
      "^lib(torch|c10|cuda|nccl)")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" real)
    file(INSTALL "${real}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/troupe" RENAME "${name}")
    troupe_install_licence("${real}")
  endforeach()
endfunction()

foreach(binary IN LISTS troupe_binaries)
  set(installed "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${binary}")
  file(RPATH_SET FILE "${installed}" NEW_RPATH "${troupe_rpath}")
  if(CMAKE_INSTALL_DO_STRIP)
    execute_process(COMMAND strip --strip-unneeded "${installed}" COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

if(troupe_carry)
  troupe_carry_libraries()
endif()
foreach(header IN LISTS troupe_compiled_in)
  troupe_install_licence("${header}")
endforeach()
# Code from libtorch's headers is compiled in as well.
file(GLOB_RECURSE troupe_torch_licence "${troupe_torch}/../torch-*.dist-info/LICENSE")
if(troupe_torch_licence)
  list(GET troupe_torch_licence 0 troupe_torch_licence)
  file(INSTALL "${troupe_torch_licence}" DESTINATION "${troupe_licences}" RENAME pytorch.txt)
endif()
