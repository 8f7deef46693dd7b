//! `--allocator`.

use afterlink_needs::needs;

use super::support::Sandbox;
use super::{column, json};

/// `app.c` tells whether it and the C library both get their memory from `libmarked.so`.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"cat > marked.c <<END
#include <string.h>
static _Alignas(16) char arena[1 << 20] = "marked";
static size_t used = 16;
void *malloc(size_t size) { char *block = arena + used + 16; used += 32 + (size & ~15ul); memcpy(block - 16, arena, 8); return block; }
void free(void *block) {}
END
        cc -O1 -fno-builtin -shared -fPIC marked.c -o libmarked.so
        cat > app.c <<END
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
__attribute__((noinline)) int is_marked(char *volatile block) { return !memcmp(block - 16, "marked", 6); }
int main(int c, char **v) { printf("%d %d\n", is_marked(malloc(c)), is_marked(strdup(*v))); }
END"#,
    );
    sandbox
}

#[test]
#[needs("ld.lld-22", "mold", "patchelf")]
fn the_output_of_any_linker_loads_it_first_also_after_strip() {
    let sandbox = project();
    sandbox.run("mkdir lld; ln -s $(command -v ld.lld-22) lld/ld.lld");
    for linker in ["bfd", "gold", "lld -Blld", "mold"] {
        for kind in ["-pie", "-no-pie -rdynamic"] {
            let printed = sandbox.run(&format!(
                "cc -O2 app.c -o app -fuse-ld={linker} {kind}; ./app
                afterlink tune app -o fast --allocator libmarked.so -- {{}} > /dev/null
                afterlink verify app fast | grep -q 'also loads a library'
                (cd /; $OLDPWD/fast); strip fast; ./fast
                readelf -d fast | grep -m1 NEEDED | grep -q $PWD/libmarked.so
                test $(patchelf --print-needed fast | head -1) = $PWD/libmarked.so"
            ));
            assert_eq!(printed, "0 0\n1 1\n1 1\n", "{linker} {kind}");
        }
    }
}

#[test]
#[needs(namespaces)]
fn a_program_is_not_put_in_place_without_it() {
    let sandbox = project();
    sandbox.run("cc -O2 app.c -o app; afterlink tune app --directory -o tuned --allocator libmarked.so --huge-pages -- {}");
    assert_eq!(sandbox.run("afterlink run tuned -- ./app; rm libmarked.so"), "1 1\n");
    let printed = sandbox.run("afterlink run tuned -- ./app 2>&1");
    assert!(printed.contains("libmarked.so, which is missing") && printed.ends_with("0 0\n"), "{printed}");
    sandbox.refuses("afterlink install tuned", "libmarked.so, which is missing");
}

#[test]
fn the_checker_accepts_no_other_change_to_the_dynamic_section() {
    let sandbox = project();
    sandbox.run("cc -O2 app.c -o app; afterlink tune app -o fast --allocator ./libmarked.so -- {}");
    let good = std::fs::read(sandbox.path("fast")).unwrap();
    let binary = afterlink_elf::Binary::parse(&good).unwrap();
    let entries = binary.dynamic_entries().take_while(|entry| entry.1 != object::elf::DT_NULL);
    let mut offsets: Vec<usize> = entries.map(|(site, ..)| binary.file_offset(site).unwrap()).collect();
    offsets.extend([offsets[0] - 8, offsets[offsets.len() - 1] + 8]);
    let strings = binary.section(".dynstr").unwrap().header.sh_offset as usize;
    offsets.extend([strings + 1, strings + binary.dynamic_strings().unwrap().len() - 1]);
    for offset in offsets {
        let mut bad = good.clone();
        bad[offset] ^= 2;
        std::fs::write(sandbox.path("bad"), bad).unwrap();
        sandbox.refuses("afterlink verify app bad", "bad");
    }
}

#[test]
fn only_programs_load_it_and_later_builds_do_too() {
    let sandbox = project();
    sandbox.run(
        "echo '__attribute__((constructor)) void start(void) {}' | cc -shared -fPIC -xc - -o libother.so
        cc -O2 app.c -o app -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. -lother",
    );
    let report =
        json(&sandbox, "afterlink tune app libother.so -o tuned --allocator libmarked.so --json -- {}");
    assert_eq!(column(&report, "allocator"), [sandbox.path("libmarked.so").to_str().unwrap(), "-"]);
    assert_eq!(sandbox.run("cc -O2 -g app.c -o app; afterlink retune tuned >&2; tuned/app"), "1 1\n");
}

#[test]
fn what_could_not_work_is_refused_before_training() {
    let sandbox = project();
    sandbox.run(
        "cc -O2 app.c -o app; cc -O2 -static app.c -o static; cc -O2 -fno-builtin app.c marked.c -o own",
    );
    for (arguments, expected) in [
        ("app --allocator libnone.so", "cannot read"),
        ("app --allocator app.c", "not an ELF file"),
        ("app --allocator subject", "exports malloc and free"),
        ("static --allocator libmarked.so", "linked statically"),
        ("libmarked.so --allocator libmarked.so", "it is a library"),
        ("own --allocator libmarked.so", "a malloc of its own"),
    ] {
        sandbox.refuses(&format!("afterlink tune {arguments} -o out -- touch trained {{}}"), expected);
    }
}
