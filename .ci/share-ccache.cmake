# For .ci/fetch-content. ccache knows a file by its path from the folder in which the compiler runs.
# This makes those paths in the fetched troupe the same as in this checkout's build.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
file(CREATE_LINK "${checkout}/build/venv" "${PROJECT_BINARY_DIR}/venv" SYMBOLIC)
string(REPLACE "${checkout}/build/venv" "${PROJECT_BINARY_DIR}/venv" TORCH_ROOT "${TORCH_ROOT}")
include("${PROJECT_SOURCE_DIR}/cmake/Ccache.cmake")
list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env "--chdir=${PROJECT_BINARY_DIR}")
