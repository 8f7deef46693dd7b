//! Slips that a new user makes. Each gets its remedy, from every command that it can reach.

#[expect(dead_code, reason = "each test program uses a part of it")]
mod support;

use afterlink_needs::needs;
use support::Sandbox;

#[test]
#[needs(namespaces)]
fn a_command_that_cannot_start_says_why() {
    let sandbox = Sandbox::new();
    sandbox.run("echo 'int f(void) { return 1; }' | cc -shared -fPIC -xc - -o lib.so; mkdir sub; cp subject sub/local");
    for (file, command, remedy) in [
        ("../subject", "local", "write ./ before"),
        ("../subject", "'{} input'", "{} input: No such file or directory (os error 2); no shell"),
        ("../subject", "SEED=1 {}", "set variables with env"),
        ("../lib.so", "{}", "it is a library"),
    ] {
        for step in [format!("tune {file} -o ../out"), format!("compare {file} {file}")] {
            sandbox.refuses(&format!("cd sub; afterlink {step} -- {command}"), remedy);
        }
    }
}

#[test]
fn a_file_in_the_wrong_place_is_named_for_what_it_is() {
    let sandbox = Sandbox::new();
    sandbox.run("afterlink tune subject -o fast --save-profile profile -- {}; objcopy --only-keep-debug subject debug");
    for step in [
        "tune debug -o out -- {}",
        "stress debug -o out",
        "optimize debug --profile profile -o out",
        "forecast debug --profile profile",
        "cfg debug",
    ] {
        sandbox.refuses(&format!("afterlink {step}"), "debug holds only debug information");
    }
    sandbox.refuses("afterlink verify fast subject", "give the original first");
    sandbox.refuses("afterlink profile convert profile -o out.fdata", "name it with --binary");
}

#[test]
fn usage_lines_put_the_binary_before_the_profiles() {
    let sandbox = Sandbox::new();
    for command in ["optimize", "forecast", "report"] {
        let message =
            sandbox.run(&format!("afterlink {command} --profile profile subject 2>&1 || test $? = 2"));
        assert!(message.contains("<BINARY> --profile <FILE>..."), "{message}");
    }
}
