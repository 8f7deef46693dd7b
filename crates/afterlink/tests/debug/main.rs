//! Debuggers, symbolizers, profilers and packaging tools on outputs.

mod cpp;
mod oracles;
mod passes;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod support;

use afterlink_needs::needs;
use oracles::{assert_gdb_agrees, assert_nothing_new, assert_symbolizer_agrees};
use support::Sandbox;

const VERIFY: (&str, &str) = ("llvm-dwarfdump-22 --verify", "^(error|warning)");
const LINT: (&str, &str) = ("eu-elflint --gnu-ld", ".");

fn with_subjects() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(concat!("cp '", env!("CARGO_MANIFEST_DIR"), "'/tests/debug/subjects/* ."));
    sandbox
}

/// Builds `app` with `compiler`.
fn built(compiler: &str) -> Sandbox {
    let sandbox = with_subjects();
    sandbox.run(&format!("{compiler} subject.c leaves.c -o app"));
    sandbox
}

/// Tunes `input` into `fast`, and returns the report.
fn tune(sandbox: &Sandbox, input: &str) -> String {
    let report = sandbox.run(&format!("afterlink tune {input} -o fast -- {{}}"));
    assert_eq!(sandbox.run("./fast 300"), sandbox.run("./app 300"));
    report
}

fn assert_all_agree(sandbox: &Sandbox, output: &str) {
    assert_gdb_agrees(sandbox, "app", output);
    assert_symbolizer_agrees(sandbox, "llvm-addr2line-22", "app", output);
}

macro_rules! formats {
    ($($name:ident: $compiler:literal,)*) => {$(
        #[test]
        fn $name() {
            let sandbox = built($compiler);
            let report = tune(&sandbox, "app");
            assert!(report.contains("extended to") && !report.contains("Dropped"), "{report}");
            assert_all_agree(&sandbox, "fast");
            // The verifier never finishes on GCC's entries for calls within blocks.
            if $compiler.starts_with("clang") || $compiler.contains("-O0") || $compiler.contains("strict") {
                assert_nothing_new(&sandbox, VERIFY.0, VERIFY.1, "app", "fast");
            }
            assert_nothing_new(&sandbox, LINT.0, LINT.1, "app", "fast");
        }
    )*};
}

formats! {
    gcc_dwarf_5_with_macros: "gcc -O2 -g3",
    gcc_dwarf_4: "gcc -O2 -gdwarf-4 -fno-pie -no-pie",
    gcc_dwarf_3: "gcc -O2 -gdwarf-3 -gstrict-dwarf",
    gcc_unoptimized: "gcc -O0 -g -fcf-protection",
    gcc_64_bit: "gcc -O2 -g -gdwarf64",
    gcc_zlib: "gcc -O2 -g -gz",

    gcc_link_time_optimized: "g++ -O2 -g -flto",
    gcc_type_units: "g++ -O2 -gdwarf-4 -fdebug-types-section",
    gcc_type_units_5: "g++ -O2 -g -fdebug-types-section",
    gcc_split_5: "gcc -O2 -g -gsplit-dwarf",
    gcc_split_4: "g++ -O2 -gdwarf-4 -gsplit-dwarf",
    gcc_frames_for_debuggers_only: "gcc -O2 -g -fno-asynchronous-unwind-tables",
    clang_dwarf_5: "clang-22 -O2 -g",
    clang_dwarf_4: "clang++-22 -x c++ -w -O2 -gdwarf-4",
    clang_zstd: "clang-22 -O2 -g -ffunction-sections -fuse-ld=lld -Wl,--gc-sections,--compress-debug-sections=zstd",
    clang_split_4: "clang-22 -O2 -gdwarf-4 -gsplit-dwarf",
}

#[test]
fn what_we_inline_is_an_inlined_frame() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app");
    for symbolizer in ["addr2line", "llvm-addr2line-22"] {
        assert!(assert_symbolizer_agrees(&sandbox, symbolizer, "app", "fast") > 10);
    }
}

/// Zig's stack traces depend on this. `safety/languages zig` runs the real reader.
#[test]
fn no_origin_lies_in_another_unit_of_a_zig_program() {
    let sandbox = built("gcc -O2 -g");
    let foreign_origins = || {
        tune(&sandbox, "app");
        let offset = |text: &str| u64::from_str_radix(text.trim_end_matches([':', '>']), 16).unwrap();
        let (mut unit, mut count) = (0, 0);
        for line in sandbox.run("readelf --debug-dump=info fast").lines() {
            if let Some((_, start)) = line.split_once("Compilation Unit @ offset 0x") {
                unit = offset(start);
            } else if let Some((_, origin)) = line.split_once("DW_AT_abstract_origin: <0x") {
                count += usize::from(offset(origin) < unit);
            }
        }
        count
    };
    assert!(foreign_origins() > 0);
    sandbox.run("gcc -O2 -g -S subject.c leaves.c && sed -i 's/\"GNU C/\"zig /' leaves.s && gcc *.s -o app");
    assert_eq!(foreign_origins(), 0);
    assert_all_agree(&sandbox, "fast");
}

/// Crystal's backtraces depend on this. `safety/languages crystal` runs the real reader.
#[test]
fn abbreviations_are_numbered_by_their_places() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app");
    let listing = sandbox.run("readelf --debug-dump=abbrev fast");
    let tables: Vec<_> = listing.split("Number TAG").skip(1).collect();
    assert_eq!(tables.len(), 4);
    for table in tables {
        for (line, place) in table.lines().filter(|line| line.contains("DW_TAG_")).zip(1..) {
            assert!(line.trim_start().starts_with(&format!("{place} ")), "{line}");
        }
    }
}

#[test]
fn the_old_kind_of_compression_is_read() {
    let sandbox = built("gcc -O2 -g -Wl,--compress-debug-sections=zlib-gnu");
    tune(&sandbox, "app");
    assert_gdb_agrees(&sandbox, "app", "fast");
}

#[test]
fn any_block_order_is_described() {
    let sandbox = built("clang-22 -O2 -g");
    for seed in 1..=3 {
        sandbox.run(&format!("afterlink stress app -o shuffled --seed {seed}"));
        assert_all_agree(&sandbox, "shuffled");
        assert_nothing_new(&sandbox, VERIFY.0, VERIFY.1, "app", "shuffled");
    }
}

#[test]
fn an_instrumented_copy_is_described() {
    let sandbox = built("gcc -O2 -g");
    sandbox.run("afterlink instrument app -o counting --profile live");
    assert_gdb_agrees(&sandbox, "app", "counting");
}

#[test]
fn a_package_of_split_units_goes_with_the_output() {
    let sandbox = built("clang-22 -O2 -gdwarf-4 -gsplit-dwarf");
    sandbox.run("llvm-dwp-22 -e app -o app.dwp && rm *.dwo");
    assert!(tune(&sandbox, "app").contains("wrote fast.dwp"));
    assert_all_agree(&sandbox, "fast");
}

#[test]
fn missing_split_units_are_named_and_lines_stay() {
    let sandbox = built("gcc -O2 -g -gsplit-dwarf");
    sandbox.run("rm *.dwo");
    let report = tune(&sandbox, "app");
    assert!(report.contains("subject.dwo, which is missing"), "{report}");
    let line = sandbox.run("llvm-addr2line-22 -e fast 0x$(nm fast | sed -n 's/ t main$//p')");
    assert!(line.contains("subject.c:"), "{line}");
}

#[test]
fn a_debug_file_from_before_is_extended() {
    let sandbox = built("gcc -O2 -g");
    sandbox.run("objcopy --only-keep-debug --compress-debug-sections app bare.debug");
    sandbox.run("objcopy -S --add-gnu-debuglink=bare.debug app bare && cp bare.debug kept");
    // Folded twins would show under one name, which `passes` tests.
    assert!(tune(&sandbox, "bare --disable fold").contains("wrote fast.debug"));
    assert_all_agree(&sandbox, "fast");
    assert_eq!(sandbox.run("cmp kept bare.debug && nm fast.debug | grep -c ' [Tt] work$'"), "2\n");
    assert_nothing_new(&sandbox, "eu-elflint --gnu-ld --debuginfo", ".", "bare.debug", "fast.debug");
    assert_nothing_new(&sandbox, "readelf -lW", "^readelf", "bare.debug", "fast.debug");
    sandbox.run("eu-unstrip fast fast.debug -o whole && rm fast.debug");
    assert_gdb_agrees(&sandbox, "app", "whole");

    sandbox.run("mv bare.debug elsewhere");
    assert!(tune(&sandbox, "bare").contains("the link to bare.debug, which was not found"));
    assert!(!sandbox.run("readelf -SW fast").contains(" .gnu_debuglink"));
    assert!(tune(&sandbox, "bare --debug-file elsewhere").contains("wrote fast.debug"));
}

#[test]
fn what_dwz_has_shared_is_found_from_another_directory() {
    let sandbox = built("gcc -O2 -g");
    sandbox.run("cp app twin && mkdir out && dwz -m shared -r app twin");
    sandbox.run("afterlink tune app -o out/fast -- {}");
    assert_gdb_agrees(&sandbox, "app", "out/fast");
    tune(&sandbox, "app");
    assert_eq!(sandbox.run("readelf -p .gnu_debugaltlink fast | grep -ac ']  shared$'"), "1\n");
    sandbox.run("objcopy --only-keep-debug app a.debug && objcopy -S app bare");
    sandbox.run("afterlink tune bare --debug-file a.debug --disable fold -o out/bare -- {}");
    assert_gdb_agrees(&sandbox, "app", "out/bare");
}

#[test]
fn a_debug_file_is_never_mistaken_or_replaced() {
    let sandbox = built("gcc -O2 -g");
    sandbox.run("gcc -O1 -g subject.c leaves.c -o other && objcopy --only-keep-debug app out.debug");
    sandbox.run("objcopy -S --add-gnu-debuglink=out.debug app bare");
    let tune = |options: &str| format!("afterlink tune bare {options} -- touch trained");
    sandbox.refuses(&tune("-o fast --debug-file other"), "of another build");
    sandbox.refuses(&tune("-o fast --debug-file bare"), "has no DWARF");
    sandbox.refuses(&tune("-o fast --debug-file subject.h"), "not a sound 64-bit ELF file");
    sandbox.refuses(&tune("-o fast --save-profile fast.debug"), "same file as the profile");
    sandbox.refuses("afterlink instrument bare -o fast --profile fast.debug", "same file as the profile");
    sandbox.run("afterlink tune bare -o first --save-profile fast.debug -- {}");
    sandbox.refuses("afterlink optimize bare --profile fast.debug -o fast", "same file as the profile");
    sandbox.run("afterlink profile show fast.debug && rm fast.debug");
    sandbox.refuses(&tune("-o out"), "same file as the debug file");
    sandbox.refuses(&tune("-o out.debug"), "same file as the debug file");
}

#[test]
fn a_debug_file_can_be_made_afterwards() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app");
    let split = "objcopy --only-keep-debug fast a.debug && objcopy -S --add-gnu-debuglink=a.debug fast a";
    assert_eq!(sandbox.run(&format!("({split} && eu-strip -f b.debug -o b fast) 2>&1")), "");
    assert_gdb_agrees(&sandbox, "app", "a");
    assert_gdb_agrees(&sandbox, "app", "b");
}

#[test]
fn an_index_is_dropped_and_named() {
    let sandbox = built("gcc -O2 -g");
    sandbox.run("gdb-add-index app");
    assert!(tune(&sandbox, "app").contains("the index .gdb_index"));
    assert_gdb_agrees(&sandbox, "app", "fast");
    sandbox.run("gdb-add-index fast");
    assert_gdb_agrees(&sandbox, "app", "fast");
}

#[test]
fn debug_information_can_be_left_out() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app --strip-debug");
    assert!(!sandbox.run("readelf -SW fast").contains(" .debug_"));
}

#[test]
fn damaged_debug_information_never_stops_a_run() {
    let sandbox = built("gcc -O2 -g");
    let good = std::fs::read(sandbox.path("app")).unwrap();
    let binary = afterlink_elf::Binary::parse(&good).unwrap();
    let sections: Vec<_> = binary.sections.iter().filter(|it| it.name.starts_with(b".debug_")).collect();
    let (mut random, mut named) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..150 {
        let (mut bad, section) = (good.clone(), random.choice(&sections).unwrap());
        for _ in 0..random.usize(1..6) {
            bad[section.header.sh_offset as usize + random.usize(..section.data.len())] = random.u8(..);
        }
        std::fs::write(sandbox.path("bad"), bad).unwrap();
        named += usize::from(sandbox.run("timeout 20 afterlink stress bad -o out").contains("Dropped"));
    }
    assert!(named > 10, "only {named} reports name a loss");
}

#[test]
fn a_rust_backtrace_is_the_same() {
    let sandbox = built("gcc");
    sandbox.run("rustc -O -g --edition 2024 panics.rs -o app && afterlink tune app -o fast -- {}");
    let backtrace =
        |file| sandbox.run(&format!("RUST_BACKTRACE=1 ./{file} fail 2>&1 | grep -v ^thread || true"));
    let before = backtrace("app");
    assert!(before.contains("pick") && before.contains("panics.rs:12"), "{before}");
    assert_eq!(backtrace("fast"), before);
    assert_nothing_new(&sandbox, VERIFY.0, VERIFY.1, "app", "fast");
}

#[test]
fn probes_fire_in_both_bodies() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app");
    let hits = |file| {
        let arm = ["work", "unusual"]
            .map(|probe| format!("-ex 'break -probe-stap subject:{probe}' -ex 'ignore $bpnum 99'"));
        sandbox.run(&format!(
            "gdb -batch -nx {} -ex 'run 12' -ex 'info break' {file} | grep 'already hit'",
            arm.join(" ")
        ))
    };
    assert_eq!(hits("app"), "\tbreakpoint already hit 12 times\n\tbreakpoint already hit 3 times\n");
    assert_eq!(hits("fast"), hits("app"));
}

/// Samples `fast` for one second of its own time, however quick or busy the machine. That gives thousands of
/// samples, so that no hot function can be missed.
fn record_fast(sandbox: &Sandbox) {
    let run = "ulimit -c 0; ulimit -t 1; ./fast 1000000000000; true";
    sandbox.run(&format!("perf record -qN -e cpu-clock:u -F 4000 -o perf.data sh -c '{run}' > /dev/null"));
}

#[test]
#[needs(sampling)]
fn perf_annotates_copies_with_their_source() {
    let detach =
        "objcopy --only-keep-debug fast fast.debug && strip fast && objcopy --add-gnu-debuglink=fast.debug";
    for (compiler, edit) in [("gcc -O2 -g", "true"), ("gcc -O2 -g -no-pie", detach)] {
        let sandbox = built(compiler);
        tune(&sandbox, "app");
        sandbox.run(&format!("{edit} fast"));
        record_fast(&sandbox);
        let annotated = sandbox.run("perf annotate -i perf.data --stdio -s work 2> /dev/null");
        let copy = annotated.split(" Percent |").find(|part| part.contains("section .afterlink.text"));
        assert!(copy.is_some_and(|copy| copy.contains("switch (round % 7)")), "{compiler}: {annotated}");
    }
}

#[test]
#[needs("valgrind")]
fn valgrind_has_the_source_of_copies_once_their_section_is_named_text() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app");
    sandbox.run(
        "objcopy --rename-section .text=.text.original --rename-section .afterlink.text=.text fast renamed",
    );
    sandbox.run("valgrind --tool=callgrind --callgrind-out-file=counts ./renamed");
    let costs = sandbox.run("callgrind_annotate --auto=no counts");
    assert!(costs.contains("subject.c:work") && !costs.contains("???:work "), "{costs}");
}

#[test]
#[needs(sampling)]
fn perf_names_functions_by_a_debug_file_that_was_made_afterwards() {
    let sandbox = built("gcc -O2 -g");
    tune(&sandbox, "app");
    sandbox.run("objcopy --only-keep-debug fast fast.debug && strip -R .comment fast");
    sandbox.run("objcopy --add-gnu-debuglink=fast.debug fast");
    record_fast(&sandbox);
    let report = sandbox.run("perf report -i perf.data --stdio --dsos fast --sort sym 2> /dev/null");
    let unnamed =
        report.lines().filter_map(|line| line.split_once("%  [.] 0x")?.0.trim().parse::<f64>().ok());
    assert!(report.contains("[.] work") && unnamed.sum::<f64>() < 3.0, "{report}");
}

#[test]
fn a_core_dump_loads_and_names_the_build() {
    for compiler in ["gcc -O2 -g", "gcc -O2 -g -static", "clang-22 -O2 -g -fuse-ld=lld"] {
        let sandbox = built(compiler);
        tune(&sandbox, "app");
        let frames = |file| {
            sandbox
                .run(&format!("gdb -batch -nx -ex 'run 12 crash' -ex 'gcore core' {file} > /dev/null 2>&1"));
            let loaded = format!("gdb -batch -nx -ex backtrace {file} core 2>&1");
            sandbox.run(&format!("{loaded} | grep -oE 'subject.c:[0-9]+|may not match'"))
        };
        let before = frames("app");
        assert!(before.lines().count() >= 3, "{before}");
        assert_eq!(frames("fast"), before, "{compiler}");
        let id = sandbox.run("readelf -n fast | sed -n 's/.*Build ID: //p'");
        // A static glibc reads `__ehdr_start`, so the program headers leave the first page. Only the note stays in the dump.
        let reader = match compiler.ends_with("-static") {
            true => r"od -An -v -tx1 -N 65536 core | tr -d ' \n'",
            false => "eu-unstrip -n --core core",
        };
        assert!(sandbox.run(reader).contains(id.trim()), "{compiler}");
    }
}

#[test]
fn packaging_tools_accept_outputs() {
    let linkers = ["bfd", "gold", "lld", "mold"].map(|linker| format!("clang-22 -O2 -g -fuse-ld={linker}"));
    for compiler in linkers.iter().map(String::as_str).chain(["gcc -O2 -g -no-pie -Wl,--emit-relocs"]) {
        let sandbox = built(compiler);
        tune(&sandbox, "app");
        assert_nothing_new(&sandbox, LINT.0, LINT.1, "app", "fast");
        let edits = ["strip", "llvm-strip-22", "eu-strip", "patchelf --set-rpath /opt/a/rather/long/path"];
        for edit in edits {
            let said = sandbox.run(&format!("cp fast edited && {edit} edited 2>&1 && ./edited 300"));
            assert_eq!(said, sandbox.run("./app 300"), "{compiler}, {edit}");
        }
        assert_eq!(sandbox.run("objcopy --only-keep-debug fast only 2>&1"), "", "{compiler}");
        let libraries = |file| sandbox.run(&format!("ldd ./{file} | cut -d'(' -f1"));
        assert_eq!(libraries("fast"), libraries("app"));
    }
}

#[test]
fn a_library_survives_a_package_and_dlopen() {
    let sandbox = built("gcc -O2");
    let host = r#"int main(int n, char **w) { return ((int (*)(int, char **))dlsym(dlopen(w[1], RTLD_NOW), "main"))(1, w); }"#;
    sandbox.run(&format!("echo '{host}' | gcc -include dlfcn.h -x c - -o host"));
    sandbox.run("gcc -O2 -g -fPIC -shared subject.c leaves.c -o lib.so && mkdir -p root/DEBIAN root/usr/lib");
    sandbox.run("afterlink tune lib.so -o root/usr/lib/lib.so -- ./host {} && strip root/usr/lib/lib.so");
    let control = r"Package: subject\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n";
    sandbox.run(&format!(
        "printf '{control}' > root/DEBIAN/control && dpkg-deb -b root a.deb && dpkg-deb -x a.deb out"
    ));
    assert_eq!(sandbox.run("./host out/usr/lib/lib.so"), sandbox.run("./app"));
    assert_nothing_new(&sandbox, LINT.0, LINT.1, "lib.so", "out/usr/lib/lib.so");
}
