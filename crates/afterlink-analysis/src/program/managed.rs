//! Recognises runtimes that find frames or code through tables of addresses, which know nothing of a copy.
//!
//! These few leave their tables or their names in the data, which tells exactly where their code is. Any other is
//! found by the shape of its code and tables: see `reachability` and `site_tables`.

use std::ops::Range;

use memchr::memmem;
use rustc_hash::FxHashMap;

use afterlink_elf::Binary;
use afterlink_elf::file::Stored;

/// Which code of a file belongs to such a runtime.
#[derive(PartialEq, Eq)]
pub(super) enum Managed {
    Nothing,
    /// Go writes no unwind entries for its own code. C code beside it has them.
    CodeWithoutUnwindEntries,
    /// OCaml's modules. Without symbols, the code of OCaml and Haskell cannot be told from C, and this is all.
    Ranges(Vec<Range<u64>>),
}

impl Managed {
    pub fn detect(binary: &Binary) -> Self {
        // The terminator is added here, or this program would match itself.
        let holds = |section: &str, text: &str| {
            let data = binary.section(section).map_or(&[][..], |section| section.data);
            memmem::find(data, &[text.as_bytes(), &[0]].concat()).is_some()
        };
        let imports_runtime = binary.relocations.iter().any(|relocation| {
            matches!(
                relocation.value,
                Stored::Symbol {
                    name: b"caml_call_gc" | b"stg_upd_frame_info" | b"stg_gc_unpt_r1" | b"stg_gc_noregs",
                    ..
                }
            )
        });
        let go_sections = [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"];
        if let Some(modules) = ocaml_modules(binary) {
            Self::Ranges(modules)
        } else if imports_runtime
            // The predefined exceptions are OCaml values, which lie in writable data.
            || holds(".rodata", "OCAMLRUNPARAM") && holds(".data", "Out_of_memory")
            || holds(".rodata", "GHCRTS")
            // Julia names a frame by searching the image's own list for the start of its function.
            || holds(".dynstr", "jl_image_pointers")
            || binary.section(".svm_heap").is_some()
        {
            Self::Ranges(vec![binary.image()])
        } else if go_sections.iter().any(|name| binary.section(name).is_some()) {
            Self::CodeWithoutUnwindEntries
        } else {
            Self::Nothing
        }
    }
}

/// OCaml puts a symbol at each end of each module, and exports them so that they survive `strip`.
fn ocaml_modules(binary: &Binary) -> Option<Vec<Range<u64>>> {
    let marks = |suffix: &'static [u8]| {
        let symbols = binary.symbols.iter();
        symbols.filter_map(move |it| Some((it.name.strip_prefix(b"caml")?.strip_suffix(suffix)?, it.address)))
    };
    let ends: FxHashMap<_, _> = marks(b"code_end").collect();
    // A symbol at the very end of its section is not listed.
    let modules = marks(b"code_begin").map(|(module, begin)| begin..*ends.get(module).unwrap_or(&u64::MAX));
    let modules: Vec<_> = modules.filter(|range| !range.is_empty()).collect();
    (!modules.is_empty()).then_some(modules)
}
