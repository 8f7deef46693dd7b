# shellcheck shell=bash
# What the workloads share. Each is called as `WORKLOAD train|test FILE...` in an empty directory, prints a
# line `CHECK<tab>RESULT` for each check, and adds to ./maps the memory map of the programs under test.
set -euo pipefail

# check NAME COMMAND...: the result is a hash of the output. The command must succeed.
check() {
  local sum
  sum=$("${@:2}" | cksum)
  printf '%s\t%s\n' "$1" "$sum"
}

# note_maps COMMAND...: saves the memory map of a command once it has opened the pipe ./waiting.
note_maps() {
  mkfifo waiting
  "$@" &>/dev/null &
  cat "/proc/$!/maps" 3>waiting >>maps
  wait $! || true
  rm waiting
}
