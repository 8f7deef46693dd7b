//! The sequences in which real builds call BOLT's tools, from `builds.sh`, and what may go wrong in them.

use afterlink_needs::needs;

use crate::support::Sandbox;
use crate::{assert_misuse, with_links};

/// Runs `script` with the functions of `builds.sh` at hand, in a sandbox with `libsubject.so` and its `host`.
fn replay(script: &str) -> Sandbox {
    let sandbox = with_links();
    std::fs::write(sandbox.path("builds.sh"), include_str!("builds.sh")).unwrap();
    sandbox.run(&format!(
        r#"cc -O2 -pthread -shared -fPIC -Dmain=enter subject.c -o libsubject.so
           echo 'int enter(int, char **); int main(int n, char **words) {{ return enter(n, words); }}' > host.c
           cc -O2 host.c -o host -L. -lsubject -Wl,-rpath,'$ORIGIN'
           mkdir originals; cp machine host libsubject.so originals; . ./builds.sh
           train() {{ ./machine & ./machine 77 & ./host fork 5000 3; wait; }}
           {script}"#
    ));
    sandbox
}

#[track_caller]
fn assert_optimized(sandbox: &Sandbox, file: &str) {
    sandbox.run(&format!(
        r#"afterlink verify originals/{file} {file}
           readelf -WS {file} > sections; grep -q afterlink.text sections; test $(grep -c counters sections) = 0
           test "$(./machine; ./host)" = "$(originals/machine; originals/host)""#
    ));
}

#[test]
fn cpython() {
    let sandbox =
        replay("like_cpython train machine libsubject.so; like_cpython train machine libsubject.so");
    assert_optimized(&sandbox, "machine");
    assert_optimized(&sandbox, "libsubject.so");
}

#[test]
fn rustc() {
    assert_optimized(&replay("like_rustc train libsubject.so"), "libsubject.so");
}

#[test]
fn julia() {
    assert_optimized(&replay("like_julia train libsubject.so"), "libsubject.so");
}

#[test]
fn clang_merges_the_profiles_of_two_files_into_one() {
    let sandbox = replay(
        "both() { ./machine.inst; LD_PRELOAD=$PWD/libsubject.so.inst ./host; }
         like_clang both machine libsubject.so
         # Run again, the build sees that its files are optimized, and does not train.
         cp machine stripped; strip stripped; like_clang false machine libsubject.so stripped",
    );
    assert_optimized(&sandbox, "machine");
    assert_optimized(&sandbox, "libsubject.so");
    sandbox.run("head -c -9 training/prof.fdata > cut");
    sandbox.refuses("afterlink profile show training/prof.fdata", "several binaries");
    sandbox.refuses("merge-fdata cut", "truncated");
    // The next build of one of them finds its own among them.
    let log = sandbox.run("cc -O2 -DEDITED machine.c -o next; llvm-bolt next -b training/prof.fdata -o fast");
    assert!(log.contains("Profile matched"), "{log}");
    sandbox.run("test $(./fast) = $(./next)");
}

#[test]
fn processes_add_up_wherever_the_copy_goes() {
    with_links().run(
        "llvm-bolt-22 -instrument machine -instrumentation-file later/p -instrumentation-file-append-pid -o copy
         ./copy 2> warning; grep -q 'not counted' warning
         mkdir later away; strip copy -o away/renamed
         (cd away; ./renamed 5; rm ../later/*; for _ in 1 2 3; do ./renamed; done)
         merge-fdata-22 later/p.[0-9]*.fdata > merged
         afterlink tune machine -o tuned --save-profile expected -- sh -c '{}; {}; {}'
         cmp merged expected",
    );
}

#[test]
fn training_that_never_ran_is_noticed() {
    let sandbox = with_links();
    sandbox.run(
        "llvm-bolt machine -instrument -instrumentation-file=p -instrumentation-file-append-pid -o copy; : > empty",
    );
    sandbox.refuses("merge-fdata p.*.fdata -o merged", "run the instrumented program first");
    sandbox.refuses("merge-fdata empty -o merged", "the profile is empty");
    sandbox.refuses("llvm-bolt machine -data empty -o fast", "empty file");
    assert_misuse(&sandbox, "merge-fdata -o merged", "never ran");
}

#[test]
fn with_no_profile_the_output_is_a_copy() {
    let sandbox = with_links();
    let log = sandbox.run("llvm-bolt machine -o same -reorder-blocks=ext-tsp 2>&1; cmp machine same; ./same");
    assert!(log.contains("unchanged copy"), "{log}");
    sandbox.refuses("llvm-bolt machine.c -o out", "ELF");
    sandbox.refuses("llvm-bolt machine -o machine", "same file");
}

#[test]
fn a_profile_with_no_number_starts_afresh() {
    let sandbox = with_links();
    sandbox.run(
        "llvm-bolt subject -instrument -instrumentation-file=p.fdata -o copy; ./copy
         llvm-bolt machine -instrument -instrumentation-file=p.fdata -o copy; test ! -e p.fdata; ./copy
         llvm-bolt machine -data p.fdata -o fast",
    );
    sandbox.refuses("llvm-bolt machine -instrument -instrumentation-file=machine -o out", "same file");
    sandbox.refuses("llvm-bolt fast -instrument -instrumentation-file=p.fdata -o out", "already rewritten");
    sandbox.refuses("llvm-bolt fast -data p.fdata -o out", "already rewritten");
}

#[test]
fn real_fdata_merges_to_real_fdata() {
    let sandbox = with_links();
    let merged = sandbox.run(
        "echo '1 main 10 1 step/1 0 1 30' > a.fdata; echo '1 main 10 1 step/1 0 2 12' > b.fdata; : > sum.fdata
         echo \"a.fdata 'b.fdata'\" > list; merge-fdata @list sum.fdata",
    );
    assert_eq!(merged, "1 main 10 1 step/1 0 3 42\n");
    assert_eq!(sandbox.run("mkdir all; cp a.fdata b.fdata all; merge-fdata -q all"), merged);
    assert_eq!(sandbox.run("merge-fdata a.fdata b.fdata -o a.fdata; cat a.fdata"), merged);
    sandbox.run("afterlink tune machine -o fast --save-profile own -- {}");
    sandbox.refuses("merge-fdata a.fdata own", "own is in afterlink's format and a.fdata in BOLT's");
}

#[test]
#[needs(sampling)]
fn perf_data_is_converted_also_for_an_optimized_file() {
    let sandbox = with_links();
    let record = "perf record -q -N -e cpu-clock:u -F 10000 -o";
    sandbox.run(&format!("{record} perf.data ./machine 40000000"));
    sandbox.run(&format!(
        "perf2bolt -nl -p perf.data -o a.fdata -w a.yaml machine
         llvm-bolt machine --aggregate-only --profile-format=yaml -ba -p perf.data -o b.yaml; cmp a.yaml b.yaml
         perf2bolt machine -p perf.data -p perf.data -profile-format=fdata -o real; grep -q '^1 step/1 ' real
         perf2bolt machine -p perf.data,perf.data -o b.fdata
         merge-fdata a.fdata b.fdata > sum; llvm-bolt machine -data sum -o fast -ba -enable-bat
         llvm-bolt machine -p perf.data -o direct; test $(./direct) = $(./machine)
         afterlink stress machine -o shuffled; {record} again.data ./shuffled 40000000
         perf2bolt shuffled -p again.data -o c.fdata; llvm-bolt machine -data c.fdata -o fast"
    ));
    sandbox.refuses("perf2bolt subject -p perf.data -o out", "samples is in subject");
    sandbox.run("mkdir twin; cc -O2 -g machine.c -o twin/machine -Wl,--build-id=0x$(printf %040d 7)");
    sandbox.refuses("perf2bolt twin/machine -p perf.data -o out", "another build");
    sandbox.run("perf2bolt twin/machine -ignore-build-id -p perf.data -o twin.fdata; test -s twin.fdata");

    let log = sandbox.run(
        r#"echo "S $(nm machine | sed -n 's/ T main$//p') 1" > few; perf2bolt machine -pa -p few -o few.fdata 2>&1
           merge-fdata few.fdata a.fdata | cmp - a.fdata"#,
    );
    assert!(log.contains("too few samples"), "{log}");
}
