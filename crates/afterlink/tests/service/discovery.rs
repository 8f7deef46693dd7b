//! `tune` with no file named, and what is said of a file that holds little of the time.

use afterlink_needs::needs;
use serde_json::Value;

use super::support::{AS_NOBODY, Sandbox};
use super::{column, json};

/// The script `load` runs `launcher` on its library and on two plug-ins of one name. It never calls `libidle.so`.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("launcher.c"), include_str!("launcher.c")).unwrap();
    std::fs::write(sandbox.path("forbid.c"), include_str!("forbid.c")).unwrap();
    sandbox.run(
        r#"mkdir a b; cc forbid.c -o forbid
        library() {
          echo "unsigned work(void) { volatile unsigned s = 0; for (int i = 0; i < $1; i++) s = s * 3 + i; return s; }" |
            cc -O2 -shared -fPIC -xc - -o $2
        }
        library 150000000 libwork.so; library 50000000 a/mod.so; library 40000000 b/mod.so; library 1 libidle.so
        cc -O2 launcher.c -o launcher -L. -lwork -Wl,--no-as-needed,-rpath,'$ORIGIN' -lidle
        printf '#!/bin/sh\necho >> runs\n./launcher library a/mod.so & ./launcher b/mod.so; wait\n' > load; chmod +x load"#,
    );
    sandbox
}

/// The inputs that were tuned, in the report's order. The system's own files may take a share on a busy machine.
fn tuned(sandbox: &Sandbox, report: &Value) -> Vec<String> {
    let home = sandbox.path("");
    let inputs = column(report, "input").into_iter();
    inputs.filter_map(|path| path.strip_prefix(home.to_str().unwrap())).map(String::from).collect()
}

#[track_caller]
fn assert_all_were_found(sandbox: &Sandbox, report: &Value, basis: &str) {
    let mut files = tuned(sandbox, report);
    assert_eq!(files[0], "libwork.so", "{report}");
    files.sort();
    assert_eq!(files, ["a/mod.so", "b/mod.so", "libwork.so"], "{report}");
    let ranking = &report["ranking"];
    let shares = ranking["files"].as_array().unwrap().iter().map(|file| &file["share"]);
    let sum: f64 =
        shares.chain([&ranking["kernel"], &ranking["elsewhere"]]).map(|it| it.as_f64().unwrap()).sum();
    assert!((sum - 1.0).abs() < 1e-6 && ranking["basis"] == basis, "{ranking}");
    sandbox.run("afterlink info --check tuned");
}

#[test]
#[needs(namespaces, sampling)]
fn libraries_and_plug_ins_are_found_across_children() {
    let sandbox = project();
    let report = json(&sandbox, "afterlink tune -o tuned --json -- ./load");
    assert_all_were_found(&sandbox, &report, "samples");
    assert_eq!(
        sandbox.run("wc -l < runs; afterlink run tuned -- ./load | sort"),
        sandbox.run("echo 2; ./load | sort")
    );

    let text = sandbox.run("chmod u+s a/mod.so; afterlink tune -o other --exclude b/mod.so -- ./load");
    for expected in [
        "b/mod.so, left out: it is excluded",
        "would lack its privileges",
        "%  the kernel",
        "%  pinned code",
        "afterlink run other --",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
#[needs(sampling)]
fn by_samples_one_run_is_enough() {
    let sandbox = project();
    let report = json(&sandbox, "afterlink tune -o tuned --sample --json -- ./load");
    assert_eq!(
        (tuned(&sandbox, &report)[0].as_str(), sandbox.run("wc -l < runs").as_str()),
        ("libwork.so", "1\n")
    );
}

#[test]
#[needs(namespaces)]
fn files_are_found_where_sampling_is_forbidden() {
    let sandbox = project();
    let report = json(&sandbox, "./forbid sampling afterlink tune -o tuned --json -- ./load");
    assert_all_were_found(&sandbox, &report, "instructions");
    assert_eq!(report["in_place"], false);
}

/// Training is in place here, so it is left to a user who cannot replace the system's own files.
#[test]
fn and_where_namespaces_are_forbidden_too() {
    let sandbox = project();
    let user = if sandbox.is_root() { AS_NOBODY } else { "" };
    sandbox.run("cp afterlink reachable; test $(id -u) != 0 || chown -hR 65534:65534 .");
    let tune =
        &format!("{user} ./forbid both ./reachable tune -o tuned --json --measure --budget 0 -- ./load");
    let look = "ls -i launcher *.so */mod.so | grep -v tuned; find . -name '*.afterlink'";
    let before = sandbox.run(look);
    let report = json(&sandbox, tune);
    assert_all_were_found(&sandbox, &report, "instructions");
    assert!(report["in_place"] == true && report["comparison"]["status"]["agreement"] == "same", "{report}");
    assert_eq!(sandbox.run(look), before);
}

#[test]
#[needs(namespaces)]
fn both_runs_get_the_input_and_must_do_the_same_work() {
    let sandbox = project();
    for feed in ["echo library |", "echo library > input; < input"] {
        let report = json(&sandbox, &format!("{feed} afterlink tune -o tuned --json -- xargs ./launcher"));
        assert_eq!(tuned(&sandbox, &report), ["libwork.so"]);
    }
    sandbox.refuses("afterlink tune -o out -- {} library", "no file is named");
    sandbox.refuses("afterlink tune -o subject -- touch ran", "not a directory");
    sandbox.refuses("afterlink tune -o out -- false", "it ran the original");
    sandbox.refuses("afterlink tune -o out -- sh -c 'mkdir a/once && ./launcher library'", "can run twice");
}

#[test]
#[needs(namespaces, sampling)]
fn a_second_run_that_does_nothing_is_no_success() {
    let sandbox = project();
    let command = "sh -c 'test -e a/done || ./launcher library library library library > a/done'";
    for prefix in ["", "./forbid sampling"] {
        sandbox.refuses(
            &format!("rm -f a/done; {prefix} afterlink tune -o out -- {command}"),
            "did not repeat its work",
        );
    }
}

#[test]
#[needs(sampling)]
fn files_that_are_tuned_already_are_named_as_such() {
    let sandbox = project();
    sandbox.run("afterlink stress libwork.so -o shuffled; mv shuffled libwork.so");
    let excluded = "--exclude libc.so.6 --exclude $(ldd launcher | grep -o '/[^ ]*ld-[^ ]*')";
    sandbox.refuses(
        &format!("afterlink tune -o out {excluded} -- ./launcher library"),
        "libwork.so: it is tuned already",
    );
}

#[test]
#[needs(sampling)]
fn a_launcher_is_said_to_hold_little_of_the_time() {
    let sandbox = project();
    for prefix in ["", "./forbid sampling"] {
        for step in
            ["tune launcher -o fast --save-profile saved -- {} library", "forecast launcher --profile saved"]
        {
            let text = sandbox.run(&format!("{prefix} afterlink {step}"));
            assert!(text.contains("expect little gain") && text.contains("libwork.so"), "{text}");
        }
        sandbox.run("afterlink optimize launcher --profile saved -o again; cmp fast again");
        let report = json(
            &sandbox,
            &format!("{prefix} afterlink tune launcher libwork.so -o both --json -- {{}} library"),
        );
        assert_eq!(report["overshadowed"], Value::Null);
    }
}

#[test]
#[needs(sampling)]
fn so_is_a_file_that_holds_little_of_perf_data() {
    let text = project().run(
        "perf record -q -e cpu-clock:u -F 5000 -o perf.data ./launcher a/mod.so $(yes library | head -4) > /dev/null
        afterlink forecast a/mod.so --profile perf.data; afterlink forecast libwork.so --profile perf.data",
    );
    assert!(text.matches("expect little gain").count() == 1 && text.contains("libwork.so ("), "{text}");
}

#[test]
fn a_bare_name_is_looked_up_in_path() {
    let sandbox = project();
    sandbox.run("cd a; afterlink tune subject -o fast -- {}; afterlink verify ../subject fast; afterlink compare subject fast --budget 0 -- {}");
    sandbox.refuses("cd a; afterlink tune load -o out -- load", "It is a script");
}

#[test]
#[needs(namespaces, sampling)]
fn much_time_in_malloc_is_pointed_out() {
    let sandbox = project();
    let share = |arguments: &str| {
        json(&sandbox, &format!("afterlink tune --json {arguments}"))["malloc_share"].as_f64()
    };
    assert!(share("launcher -o fast -- {} malloc") > Some(0.5));
    assert!(share("-o tuned -- ./launcher malloc") > Some(0.5));
    assert_eq!(share("launcher -o fast -- {} library"), None);
    let text = sandbox.run("./forbid sampling afterlink tune -o counted -- ./launcher malloc");
    assert!(text.contains("of the time is in malloc") && text.contains("--allocator"), "{text}");
}

#[test]
#[needs(namespaces, sampling)]
fn an_idle_launcher_is_tuned_too_if_it_must_load_an_allocator() {
    let sandbox = project();
    sandbox.run(
        "cc -shared -fPIC -xc - -o libpass.so <<END
void *__libc_malloc(unsigned long), __libc_free(void *);
void *malloc(unsigned long size) { return __libc_malloc(size); }
void free(void *block) { __libc_free(block); }
END",
    );
    for prefix in ["", "./forbid sampling"] {
        sandbox.run(&format!(
            "rm -rf tuned; {prefix} afterlink tune -o tuned --allocator libpass.so -- ./launcher library
            readelf -d tuned/launcher | grep -q libpass.so"
        ));
    }
}
