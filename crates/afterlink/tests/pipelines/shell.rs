//! What a user expects of any command: help, manual pages, completions, and plain output where that is wanted.

use crate::assert_misuse;
use crate::support::Sandbox;

#[test]
fn every_command_has_a_manual_page_and_examples() {
    let sandbox = Sandbox::new();
    let pages = sandbox.run("afterlink man pages > log; ls pages");
    assert!(
        ["afterlink.1", "afterlink-tune.1", "afterlink-profile-merge.1"].iter().all(|it| pages.contains(it))
    );
    for page in pages.lines() {
        let command = page.trim_end_matches(".1").replace('-', " ").replace("bolt links", "bolt-links");
        let help = sandbox.run(&format!("{command} --help"));
        let (_, examples) =
            help.split_once("Examples:").unwrap_or_else(|| panic!("{command} has no examples"));
        assert!(examples.contains(&command) || examples.contains("cargo afterlink"), "{help}");
        let roff = sandbox.run(&format!("cat pages/{page}"));
        assert!(roff.contains("\n.TH afterlink") && roff.contains("Examples:"), "{roff}");
    }
    sandbox.refuses("afterlink man subject", "cannot write subject");
}

#[test]
fn bash_completes_commands_and_flags() {
    let completed = Sandbox::new().run(
        r#"set +eu; . <(afterlink completions bash)
           ask() {
             COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _afterlink afterlink "${@: -1}" "${@: -2:1}"
             echo "${COMPREPLY[@]}"
           }
           ask afterlink opt; ask afterlink tune --save; ask afterlink stress --disable prop"#,
    );
    assert_eq!(completed, "optimize\n--save-profile\npropagate\n");
}

#[test]
fn a_usage_error_has_status_2() {
    let sandbox = Sandbox::new();
    assert_misuse(&sandbox, "afterlink", "Usage");
    assert_misuse(&sandbox, "afterlink tune subject -- {}", "--output");
    assert_misuse(&sandbox, "afterlink cargo", "COMMAND");
    assert_misuse(&sandbox, "afterlink completions cmd", "bash");
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    let sandbox = Sandbox::new();
    let is_styled = |script: &str| {
        let output = sandbox.run(&format!("unset NO_COLOR CLICOLOR_FORCE; export TERM=xterm; {script}"));
        regex_lite::Regex::new(r"\x1b\[[0-9;]*m").unwrap().is_match(&output)
    };
    let commands = "afterlink --help; afterlink --wrong; afterlink stress subject -o out";
    assert!(is_styled(&format!("script -qc '{commands}' /dev/null")));
    assert!(!is_styled(&format!("NO_COLOR=1 script -qc '{commands}' /dev/null")));
    assert!(!is_styled(&format!("sh -c '{commands}' 2>&1")));
}
