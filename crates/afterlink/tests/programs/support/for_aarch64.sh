#!/bin/sh
# Runs the AArch64 version of the tool by whose name it is called. Its links come first on PATH.
tool=${0##*/}
PATH=${PATH#*:}
case $tool in
  clang*) exec "$tool" --target=aarch64-linux-gnu "$@" ;;
  rustc)
    exec "${AFTERLINK_CROSS_RUSTC:-rustc}" --target=aarch64-unknown-linux-gnu -Clinker=aarch64-linux-gnu-gcc "$@"
    ;;
  cc) exec aarch64-linux-gnu-gcc "$@" ;;
  *) exec "aarch64-linux-gnu-$tool" "$@" ;;
esac
