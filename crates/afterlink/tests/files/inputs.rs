//! Inputs that are overwritten in place while a step reads them.

use std::fs;

use afterlink::{Stage, StressOptions};

use crate::support::Sandbox;

#[test]
fn a_step_goes_on_with_the_bytes_that_it_first_read() {
    let sandbox = Sandbox::new();
    for (detach, stage) in [
        ("true", Stage::Scanning),
        (
            "objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app",
            Stage::Shuffling,
        ),
    ] {
        sandbox.run(&format!(
            "cc -O2 -g -pthread subject.c -o app; {detach}; afterlink stress app -o out; mv out expected"
        ));
        let options = StressOptions {
            binary: sandbox.path("app"),
            output: sandbox.path("out"),
            seed: 1,
            ..Default::default()
        };
        let overwrite = |now| {
            if now == stage {
                sandbox.run(": > app; : > app.debug");
            }
        };
        assert!(afterlink::stress(&options, overwrite).unwrap().debug_info.unwrap().functions > 0);
        assert!(fs::read(sandbox.path("out")).unwrap() == fs::read(sandbox.path("expected")).unwrap());
    }
}
