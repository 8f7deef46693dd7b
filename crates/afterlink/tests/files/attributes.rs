//! Capabilities and other extended attributes.

use afterlink_needs::needs;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::Value;

use crate::support::{AS_NOBODY, Sandbox};

const CAPABILITY: &str = "security.capability";
const ACCESS_LIST: &str = "system.posix_acl_access";

fn set(sandbox: &Sandbox, name: &str, value: &[u8]) {
    setxattr(sandbox.path("subject"), name, value, XattrFlags::empty()).unwrap();
}

fn get(sandbox: &Sandbox, file: &str, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    getxattr(sandbox.path(file), name, &mut value).ok().map(|length| value[..length].to_vec())
}

/// `cap_net_bind_service=ep`, as `struct vfs_cap_data`.
fn grant_capability(sandbox: &Sandbox) {
    set(sandbox, CAPABILITY, [0x0200_0001, 1 << 10, 0, 0, 0].map(u32::to_le_bytes).as_flattened());
}

fn not_kept(sandbox: &Sandbox, script: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&sandbox.run(script)).unwrap();
    let lost = report["attributes_not_kept"].as_array().unwrap();
    lost.iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_read_only_output_keeps_attributes_and_its_access_list() {
    let sandbox = Sandbox::new();
    set(&sandbox, "user.origin", b"here");
    // The version, and then a tag, permissions and an id for the owner, user 7, the group, the mask and others.
    let list = [2, 0x5_0001, !0, 0x5_0002, 7, 0x4, !0, 0x5_0010, !0, 0x20, !0];
    set(&sandbox, ACCESS_LIST, list.map(u32::to_le_bytes).as_flattened());
    sandbox.run(
        "afterlink tune subject -o tuned -- {}; afterlink instrument subject -o counting --profile live
         afterlink bolt-links .; llvm-bolt subject -o same",
    );
    for output in ["tuned", "counting", "same"] {
        for name in ["user.origin", ACCESS_LIST] {
            assert_eq!(
                get(&sandbox, output, name),
                Some(get(&sandbox, "subject", name).unwrap()),
                "{output}"
            );
        }
    }
}

#[test]
#[needs(root)]
fn capabilities_go_with_the_owner_and_never_to_an_instrumented_copy() {
    let sandbox = Sandbox::new();
    sandbox.run("chown 0:65534 subject; chmod 750 subject; cp afterlink reachable");
    grant_capability(&sandbox);
    assert!(not_kept(&sandbox, "afterlink tune subject -o fast --json -- {}").is_empty());
    assert_eq!(get(&sandbox, "fast", CAPABILITY), get(&sandbox, "subject", CAPABILITY));
    assert_eq!(sandbox.run("stat -c '%a %g' fast"), "750 65534\n");

    let unprivileged = format!("{AS_NOBODY} ./reachable stress subject");
    for step in ["afterlink instrument subject --profile live", &unprivileged] {
        assert_eq!(not_kept(&sandbox, &format!("rm -f tmp/out; {step} -o tmp/out --json")), [CAPABILITY]);
        assert_eq!(get(&sandbox, "tmp/out", CAPABILITY), None);
        assert!(
            sandbox.run(&format!("{step} -o tmp/out")).contains("Not kept         security.capability: ")
        );
    }
}

#[test]
#[needs(root)]
fn a_signature_of_the_old_bytes_is_named_and_left_out() {
    let sandbox = Sandbox::new();
    set(&sandbox, "security.ima", &[1; 21]);
    assert_eq!(not_kept(&sandbox, "afterlink stress subject -o out --json"), ["security.ima"]);
}
