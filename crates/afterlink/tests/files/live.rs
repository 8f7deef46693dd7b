//! Who can write to a live profile, and who can choose its path.

use afterlink_needs::needs;

use crate::support::{AS_NOBODY, Sandbox};

const INSTRUMENT: &str = "afterlink instrument subject -o counting --profile";
const BOLT: &str = "afterlink bolt-links .; llvm-bolt subject -instrument -o counting -instrumentation-file";

#[test]
fn a_live_file_is_private_unless_it_is_shared() {
    let sandbox = Sandbox::new();
    for (script, mode) in [
        (format!("umask 0; {INSTRUMENT} live"), "600"),
        ("umask 0; rm live; ./counting".into(), "600"),
        (format!("{INSTRUMENT} live --share-profile"), "666"),
        ("rm live; ./counting".into(), "666"),
        (format!("{INSTRUMENT} live"), "600"),
        (format!("chmod 660 live; {INSTRUMENT} live"), "660"),
        (format!("{BOLT} live; ./counting"), "600"),
        (format!("{BOLT} live -share-profile; ./counting"), "666"),
    ] {
        sandbox.run(&script);
        assert_eq!(sandbox.run("stat -c %a live").trim(), mode, "{script}");
    }
}

#[test]
#[needs(root)]
fn another_user_counts_into_a_file_that_is_given_to_it() {
    let sandbox = Sandbox::new();
    let warning = sandbox.run(&format!("{INSTRUMENT} live; {AS_NOBODY} ./counting 2>&1"));
    assert!(warning.contains("--share-profile"), "{warning}");
    let said = sandbox.run(&format!("chown 65534 live; {AS_NOBODY} ./counting 2>&1; ./counting 2>&1"));
    assert!(!said.contains("afterlink"), "{said}");
    sandbox.run("afterlink optimize subject --profile live -o fast");
}

#[test]
#[needs(root)]
fn a_process_with_borrowed_rights_ignores_the_variable() {
    let sandbox = Sandbox::new();
    // Real and effective ids that differ make the kernel set AT_SECURE, as a set-id bit does.
    for ids in ["--ruid 65534", "--rgid 65534 --keep-groups"] {
        sandbox.run(&format!(
            "rm -f live; {INSTRUMENT} live; AFTERLINK_PROFILE=$PWD/chosen setpriv {ids} ./counting
             test ! -e chosen; afterlink optimize subject --profile live -o fast"
        ));
    }
    sandbox.run("AFTERLINK_PROFILE=chosen ./counting; test -s chosen");
}

#[test]
#[needs(root)]
fn what_another_user_has_put_in_a_public_directory_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("touch precious; {INSTRUMENT} tmp/live"));
    for plant in [
        format!("{AS_NOBODY} touch tmp/live"),
        format!("{AS_NOBODY} ln -s ../precious tmp/live"),
        "ln precious tmp/live".into(),
    ] {
        sandbox.run(&format!("rm tmp/live; {plant}"));
        sandbox.refuses(&format!("{INSTRUMENT} tmp/live"), "another user");
        for run in ["./counting", "cd tmp; AFTERLINK_PROFILE=live ../counting"] {
            let warning = sandbox.run(&format!("{run} 2>&1"));
            assert!(warning.contains("another user may have put it there"), "{plant}: {warning}");
        }
        sandbox.run("test ! -s precious; test ! -s tmp/live");
    }
    sandbox.run(&format!("{AS_NOBODY} ln -s ../precious tmp/out"));
    sandbox.refuses("afterlink stress subject -o tmp/out", "another user's symbolic link");
    sandbox.run(
        "ln -s ../precious tmp/own; rm tmp/live; AFTERLINK_PROFILE=tmp/own ./counting; test -s precious",
    );
}
