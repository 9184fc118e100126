# Usage: bash check.sh PYTHON
# For pip: lists what a build of the package lacks, with the command that installs it.
set -euo pipefail

root=$(readlink -f -- "$(dirname "$0")/../..")
# shellcheck source=bin/setup/main.sh
source "$root/bin/setup/main.sh"
find_missing_libraries
need_python_headers "$1"
[[ ${#missing[@]} == 0 ]] || refuse_missing
