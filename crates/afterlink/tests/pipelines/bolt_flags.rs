//! How BOLT's flags are read, and what they become.

use afterlink_needs::needs;

use crate::support::Sandbox;
use crate::{assert_misuse, with_links};

/// Also holds `profile`, of `machine`.
fn trained() -> Sandbox {
    let sandbox = with_links();
    sandbox.run("afterlink tune machine -o tuned --save-profile profile -- {}");
    sandbox
}

/// The functions that have a copy after optimizing with `flags`.
fn moved(sandbox: &Sandbox, flags: &str) -> String {
    sandbox.run(&format!(
        r"llvm-bolt machine -data profile -o out -no-inline -lite=0 {flags} > log
          objdump -t -j .afterlink.text out | grep -owE 'main|step|scramble|often|seldom' | sort -u | xargs"
    ))
}

#[test]
fn flags_become_our_options() {
    let sandbox = trained();
    let cases = [
        ("-reorder-blocks=cache+ --reorder-functions hfsort+ -split-functions=2 -icf=1 -lite=1 -relocs", ""),
        ("-icf=none -icf -no-threads -no-inline=false", ""),
        ("-reorder-blocks none", "--disable block-order"),
        ("--reorder-functions=none -split-functions=false", "--disable function-order --disable split"),
        (
            "-no-inline -icp=calls -plt=none",
            "--disable inline --disable promote-cases --disable direct-calls",
        ),
        ("-tail-duplication=none -icf=0", "--disable duplicate-tails --disable fold"),
        ("-tail-duplication=cache -max-funcs 2", "--tail-duplication cache --max-functions 2"),
    ];
    // The files differ in the section that marks BOLT's outputs.
    let code = "objcopy -O binary -j .afterlink.text out";
    for (theirs, ours) in cases {
        sandbox.run(&format!(
            "llvm-bolt {theirs} -o=out machine -b profile; {code} theirs
             afterlink optimize machine --profile profile -o out {ours}; {code} ours
             test -s ours; cmp ours theirs"
        ));
    }
}

#[test]
fn functions_are_chosen_by_bolts_names() {
    let sandbox = trained();
    assert_eq!(moved(&sandbox, ""), "main often scramble seldom step\n");
    assert_eq!(moved(&sandbox, "-skip-funcs=main,step/1,absent,scramble"), "often scramble seldom\n");
    assert_eq!(moved(&sandbox, "'-skip-funcs=s.*' -skip-funcs often/machine.c/1,ai"), "main\n");
    sandbox.run("printf 'main\\r\\n\\nse.*\\n' > list");
    assert_eq!(moved(&sandbox, "-funcs-file=list"), "main seldom\n");
    assert_eq!(moved(&sandbox, "-funcs-file-no-regex=list"), "main\n");
    assert_misuse(&sandbox, "llvm-bolt machine -data profile -o out -funcs=absent", "no function matches");
    assert_misuse(&sandbox, "llvm-bolt machine -data profile -o out '-funcs=('", "no regular expression");
}

#[test]
fn a_useless_flag_is_named_once() {
    let log = trained().run(
        "llvm-bolt machine -data profile -o out -hot-text -frame-opt hot -hot-text -update-debug-sections 2>&1 > log",
    );
    assert_eq!(log, "afterlink: llvm-bolt: these flags have no effect: -hot-text, -frame-opt\n");
}

#[test]
fn a_wish_that_is_not_met_is_named() {
    let log = trained()
        .run("llvm-bolt machine -data profile -o out -split-eh=0 -reorder-blocks=reverse 2>&1 > log");
    assert_eq!(
        log,
        "afterlink: llvm-bolt: these flags have no effect: -split-eh=0, -reorder-blocks=reverse\n"
    );
}

#[test]
fn a_profile_is_converted_with_no_output() {
    let sandbox = trained();
    sandbox.run("llvm-bolt machine -o /dev/null -data profile -w kept.yaml; test -c /dev/null");
    assert!(sandbox.run("merge-fdata -q kept.yaml kept.yaml").starts_with("---\nheader:"));
    sandbox.run("llvm-bolt machine -data kept.yaml -o out; test $(./out) = $(./machine)");
    let log =
        sandbox.run("strip machine -o bare; llvm-bolt bare -o /dev/null -data profile -w own.yaml 2>&1");
    assert!(log.contains("own.yaml is in a format that only afterlink reads"), "{log}");
}

#[test]
fn outputs_have_bolts_note_and_it_names_afterlink() {
    let sandbox = trained();
    let notes =
        |flags: &str| sandbox.run(&format!("llvm-bolt machine -o out {flags} > log; readelf -nW out"));
    for flags in ["-data profile", "-instrument -instrumentation-file=live"] {
        let notes = notes(flags);
        assert!(notes.contains(".note.bolt_info") && notes.contains("Version: afterlink"), "{notes}");
        assert!(notes.contains(flags), "{notes}");
    }
    assert!(!notes("-data profile -bolt-info=0").contains("bolt_info"));
}

#[test]
fn functions_are_placed_as_a_file_lists_them() {
    let sandbox = trained();
    let order = ["seldom", "main", "step", "often", "scramble"];
    std::fs::write(sandbox.path("order"), "seldom\r\nmain\nabsent\n\nstep/1\noften\nscramble\n").unwrap();
    let log = sandbox.run(
        "llvm-bolt machine -data profile -o out -disable=select -no-inline -reorder-functions=user -function-order=order \
           -generate-function-order=made -generate-link-sections=sections 2>&1 > log
         test $(./out) = $(./machine)",
    );
    assert!(log.contains("lacks 1 of the functions in order"), "{log}");
    let placed = sandbox.run("nm -n out | awk '{ print $3 }' | grep -xE 'main|step|scramble|often|seldom'");
    assert_eq!(Vec::from_iter(placed.lines()), order);
    assert!(sandbox.run("cat made").starts_with(&placed));
    assert!(sandbox.run("cat sections").starts_with(".text.seldom\n.text.main\n"));
}

#[test]
fn a_profile_that_fits_badly_stops_no_build() {
    let sandbox = trained();
    sandbox.run("afterlink profile convert profile --binary machine -o p.fdata; llvm-bolt machine -b profile -o /dev/null -w p.yaml");
    for profile in ["profile", "p.fdata", "p.yaml"] {
        let command = format!("llvm-bolt subject -data {profile} -infer-stale-profile -o out");
        let log = sandbox.run(&format!("{command} 2>&1 > log; test \"$(./out)\" = \"$(./subject)\"; rm out"));
        assert!(log.contains("warning") && log.contains(profile), "{log}");
        sandbox.refuses(&format!("{command} -stale-threshold=20"), "matches subject");
    }
}

#[test]
fn the_flags_that_messages_advise_are_taken() {
    let sandbox = trained();
    let flags = "--recorded-on machine --disable select --max-growth 500 --list --json --share-profile";
    sandbox.run("objcopy --only-keep-debug machine debug; strip machine -o bare");
    let report = sandbox
        .run(&format!("llvm-bolt bare -data profile -o out --debug-file debug {flags}; test -s out.debug"));
    assert!(report.starts_with('{'), "{report}");
}

#[test]
fn a_wrong_command_line_is_refused() {
    let sandbox = with_links();
    for (line, expected) in [
        ("llvm-bolt machine -o out -reorder-block=ext-tsp", "unknown flag -reorder-block "),
        ("llvm-bolt machine -o out -reorder-blocks=best", "not `best`"),
        ("llvm-bolt machine -o out -icf=7", "not `7`"),
        ("llvm-bolt machine -o out -insert-retpolines", "cannot do -insert-retpolines"),
        ("llvm-bolt machine -o", "-o needs a value"),
        ("llvm-bolt machine", "name the output"),
        ("llvm-bolt machine subject -o out", "not 2"),
        ("perf2bolt machine -o out", "name one profile"),
        ("merge-fdata -icf machine", "unknown flag -icf"),
    ] {
        assert_misuse(&sandbox, line, expected);
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
#[needs("/usr/lib/llvm-22/bin/llvm-bolt")]
fn every_flag_that_bolt_lists_is_known_with_its_number_of_words() {
    let sandbox = with_links();
    let help = sandbox.run("/usr/lib/llvm-22/bin/llvm-bolt --help-hidden");
    let flags =
        help.lines().filter(|line| line.starts_with("  -") && !line.to_lowercase().contains(" alias "));
    let flags: Vec<_> = flags.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(flags.len() > 250, "{help}");
    for flag in flags.into_iter().filter(|flag| flag.starts_with("--") && !flag.starts_with("--icf")) {
        let name = flag.split(['=', '[']).next().unwrap();
        let output = std::process::Command::new(sandbox.path("llvm-bolt")).arg(name).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        let needs_value = flag[name.len()..].starts_with('=');
        assert!(!message.contains("unknown flag"), "{message}");
        assert_eq!(message.contains("needs a value"), needs_value, "{flag}: {message}");
    }
}

#[test]
fn the_version_can_be_parsed_as_bolts() {
    let sandbox = with_links();
    for tool in ["llvm-bolt", "merge-fdata-22", "perf2bolt"] {
        let version = sandbox.run(&format!("{tool} --version"));
        assert!(version.starts_with("LLVM version 22.") && version.contains("afterlink"), "{version}");
        assert!(sandbox.run(&format!("{tool} -help")).contains("Example"));
    }
}

#[test]
fn links_replace_nothing_but_their_like() {
    let sandbox = with_links();
    sandbox.run("mkdir tools; ln -s /gone/afterlink tools/llvm-bolt; ln -s /bin/true tools/perf2bolt");
    sandbox.refuses("afterlink bolt-links tools", "tools/perf2bolt exists and is no link to afterlink");
    assert_eq!(sandbox.run("ls tools | xargs"), "llvm-bolt perf2bolt\n");
    sandbox.run("rm tools/perf2bolt; afterlink bolt-links tools; afterlink bolt-links tools");
    let resolved = sandbox.run(
        "$(dirname $(realpath tools/llvm-bolt))/merge-fdata --version; $(realpath tools/llvm-bolt) -help",
    );
    assert!(resolved.starts_with("LLVM version") && resolved.contains("standing in"), "{resolved}");
}
