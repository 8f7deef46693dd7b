//! A whole service: finding its files, deploying them, taking them back and measuring them.

mod allocator;
mod directory;
mod discovery;
mod info;
mod install;
mod measure;
mod run;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::Sandbox;

/// Builds the library `$2`, which says that it is version `$1`.
const BUILD_LIBRARY: &str = r#"library() {
    echo "int version(void) { return $1; } int step(int x) { return x % 7 ? x * 3 + 1 : x / 5; }" |
      cc -O2 -fPIC -shared -xc - -Wl,-soname,libcore.so.1 -o "$2"
  }"#;

/// `opt/bin/app` prints its library's version, and how many of the two files are tuned. `tuned` holds both.
fn service() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("app.c"), include_str!("app.c")).unwrap();
    sandbox.run(&format!(
        r#"mkdir -p opt/bin opt/lib; {BUILD_LIBRARY}
        library 1 opt/lib/libcore.so.1.0; ln -s libcore.so.1.0 opt/lib/libcore.so.1; library 2 update
        cc -O2 app.c -o opt/bin/app -Lopt/lib -l:libcore.so.1 -Wl,--enable-new-dtags,-rpath,'$ORIGIN/../lib'
        afterlink tune opt/bin/app opt/lib/libcore.so.1.0 -o tuned -- {{}}"#
    ));
    sandbox
}

/// Every entry below `opt` with its inode, mode, owner and count of links, and every file's hash.
fn snapshot(sandbox: &Sandbox) -> String {
    sandbox
        .run("find opt -printf '%p %i %m %U %G %n %l\\n' | sort; find opt -type f | sort | xargs sha256sum")
}

fn json(sandbox: &Sandbox, script: &str) -> Value {
    serde_json::from_str(&sandbox.run(script)).unwrap()
}

/// The values of `key` in the report's files.
fn column<'a>(report: &'a Value, key: &str) -> Vec<&'a str> {
    report["files"].as_array().unwrap().iter().map(|file| file[key].as_str().unwrap_or("-")).collect()
}
