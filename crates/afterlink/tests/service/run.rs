//! `run`.

use afterlink_needs::needs;

use super::support::AS_NOBODY;
use super::{service, snapshot};

#[test]
#[needs(namespaces)]
fn the_command_alone_sees_the_tuned_files_and_is_otherwise_as_usual() {
    let sandbox = service();
    let before = snapshot(&sandbox);
    assert_eq!(
        sandbox.run("afterlink run tuned -- env -i opt/bin/app; opt/bin/app"),
        "version 1, 2 tuned\nversion 1, 0 tuned\n"
    );
    assert_eq!(sandbox.run("echo in | afterlink run tuned -- sh -c 'cat; exit 7' || echo $?"), "in\n7\n");
    sandbox.run("afterlink run tuned -- sh -c 'echo $$' > pid & wait; test $! = $(cat pid)");
    let signals = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    assert_eq!(sandbox.run(&format!("afterlink run tuned -- {signals}")), sandbox.run(signals));
    sandbox.refuses("afterlink run tuned -- 'opt/bin/app x'", "no shell reads the command");
    assert_eq!(snapshot(&sandbox), before);
}

#[test]
#[needs(root, namespaces)]
fn any_user_can_run_and_root_can_change_user() {
    let sandbox = service();
    sandbox.run("cp afterlink reachable");
    assert_eq!(
        sandbox.run(&format!("{AS_NOBODY} ./reachable run tuned -- opt/bin/app")),
        "version 1, 2 tuned\n"
    );
    assert_eq!(
        sandbox.run(&format!("afterlink run tuned -- {AS_NOBODY} opt/bin/app")),
        "version 1, 2 tuned\n"
    );
}

#[test]
#[needs(namespaces)]
fn an_update_is_never_hidden() {
    let sandbox = service();
    let run = || sandbox.run("afterlink run tuned -- opt/bin/app 2>&1");
    sandbox.run("chmod u+s opt/bin/app");
    assert!(run().contains("set-id bits") && run().ends_with("version 1, 1 tuned\n"));
    // The old library stays where it was, and only its soname leads elsewhere.
    sandbox.run(
        "chmod u-s opt/bin/app; cp update opt/lib/libcore.so.1.1; ln -sf libcore.so.1.1 opt/lib/libcore.so.1",
    );
    assert!(run().contains("has given way to") && run().ends_with("version 2, 1 tuned\n"));
    sandbox.run("ln -sf libcore.so.1.0 opt/lib/libcore.so.1; cp -p opt/lib/libcore.so.1.0 old; cp update opt/lib/libcore.so.1.0; touch -r old opt/lib/libcore.so.1.0");
    assert!(run().contains("afterlink retune tuned") && run().ends_with("version 2, 1 tuned\n"));
    sandbox.run("afterlink retune tuned");
    assert_eq!(run(), "version 2, 2 tuned\n");
}

#[test]
#[needs(namespaces)]
fn without_namespaces_nothing_runs() {
    // This limit belongs to the new user namespace, and ends with it.
    let script = "echo 0 > /proc/sys/user/max_mnt_namespaces; afterlink run tuned -- touch ran";
    service().refuses(&format!("unshare --map-root-user sh -ec '{script}'"), "use `afterlink install`");
}

#[test]
#[needs(namespaces)]
fn the_command_cannot_write_to_a_tuned_file_and_gets_no_wider_access() {
    let sandbox = service();
    sandbox.refuses("afterlink run tuned -- cp update opt/lib/libcore.so.1.0", "Read-only file system");
    let said = sandbox
        .run("afterlink info --check tuned >&2; chmod 700 opt/bin/app; afterlink run tuned -- opt/bin/app");
    assert_eq!(said, "version 1, 1 tuned\n");
}
