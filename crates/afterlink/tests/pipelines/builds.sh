# shellcheck shell=bash
# How four projects drive BOLT: their flags, and what they do with the files in between.
# Each function takes a training command and files of the current directory, which it optimizes in place.

like_cpython() {
  local train=$1 file
  local common=(-update-debug-sections '-skip-funcs=_PyEval_EvalFrameDefault,sre_ucs1_match/1,sre_ucs2_match/1')
  shift
  for file; do
    if [ -e "$file.prebolt" ]; then mv "$file.prebolt" "$file"; fi
    cp "$file" "$file.prebolt"
    rm -f "$file".bolt.*.fdata "$file.fdata"
    llvm-bolt "$file" -instrument -instrumentation-file-append-pid -instrumentation-file="$PWD/$file.bolt" \
      -o "$file.bolt_inst" "${common[@]}"
    mv "$file.bolt_inst" "$file"
  done
  "$train"
  for file; do
    merge-fdata "$file".*.fdata >"$file.fdata"
    llvm-bolt "$file.prebolt" -o "$file.bolt" -data="$file.fdata" "${common[@]}" -reorder-blocks=ext-tsp \
      -reorder-functions=cdsort -split-functions -icf=0 -inline-all -split-eh -reorder-functions-use-hot-size \
      -peepholes=none -jump-tables=aggressive -inline-ap -indirect-call-promotion=all -dyno-stats -use-gnu-stack \
      -frame-opt=hot
    mv "$file.bolt" "$file"
  done
}

rustc_flags=(-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-strategy=cdsplit
  -split-all-cold -jump-tables=move -update-debug-sections -dyno-stats)

# Outputs exist before they are written, and inputs are copies under other names.
like_rustc() {
  local train=$1 file=$2 original counting profiles
  original=$(mktemp) counting=$(mktemp) profiles=$(mktemp -d)
  cp "$file" "$original"
  llvm-bolt -instrument "$file" --instrumentation-file="$profiles/prof.fdata" --instrumentation-file-append-pid \
    -o "$counting"
  cp "$counting" "$file"
  "$train"
  merge-fdata "$profiles"/prof.fdata* >"$file.profdata"
  rm -r "$profiles" "$counting"
  chmod --reference="$file" "$original"
  llvm-bolt "$original" -data "$file.profdata" -o "$file" "${rustc_flags[@]}" -icf=all
  rm "$original"
}

# The directory of the profiles appears only after instrumenting. The second merge meets its own output.
like_julia() {
  local train=$1 file=$2 prefix=$PWD/profiles/$2-prof
  cp "$file" "$file.original"
  llvm-bolt "$file.original" -o "$file" --instrument --instrumentation-file-append-pid \
    --instrumentation-file="$prefix" -no-huge-pages
  mkdir -p profiles
  "$train"
  for _ in 1 2; do
    merge-fdata "$prefix".*.fdata >"$prefix.merged.fdata"
  done
  llvm-bolt "$file.original" -data "$prefix.merged.fdata" -o "$file" "${rustc_flags[@]}" -icf=1 -no-huge-pages \
    '-skip-funcs=.*apply_cl.*' --use-old-text
}

# The training command runs FILE.inst. All files share one prefix and one merged profile.
like_clang() {
  local train=$1 file files=() fdata=$PWD/training/prof.fdata
  shift
  for file; do
    [[ $(readelf -WS "$file") == *.bolt.org.text* ]] || files+=("$file")
  done
  [ ${#files[@]} -gt 0 ] || return 0
  mkdir -p training
  for file in "${files[@]}"; do
    llvm-bolt "$file" -o "$file.inst" -instrument --instrumentation-file-append-pid --instrumentation-file="$fdata"
  done
  "$train"
  merge-fdata -o "$fdata" training/*.fdata
  for file in "${files[@]}"; do
    cp "$file" "$file-prebolt"
    llvm-bolt "$file-prebolt" -o "$file" -data "$fdata" -reorder-blocks=ext-tsp -reorder-functions=cdsort \
      -split-functions -split-all-cold -split-eh -dyno-stats -use-gnu-stack -update-debug-sections ''
  done
}
