//! Library functions whose behaviour matters to their callers.

use afterlink_arch::{Abi, Mask, abi_of, instructions_at};
use rustc_hash::FxHashMap;

use super::regions;
use afterlink_elf::Binary;
use afterlink_elf::file::Stored;

/// What is special about a function that is known by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// It never returns.
    NeverReturns,
    /// It may return in a new process.
    Forks,
    /// It can set the register by which counters find their shard.
    SetsSegment,
    /// It files its return address under the program's original code range.
    Profiles,
    /// It reads or writes the memory that its first two arguments point to.
    ReadsArguments,
    /// It takes a range of addresses in which to sample the program counter, and does not read it.
    TakesBounds,
    /// It is `mprotect`, or its like.
    Protects,
    /// It makes the system call that its first argument names.
    MakesSystemCall,
}

impl Behaviour {
    /// The argument registers that point to memory which it treats as data.
    pub(super) fn pointer_arguments(self, abi: &Abi) -> Mask {
        if matches!(self, Self::ReadsArguments | Self::Protects) { abi.first_arguments(2) } else { 0 }
    }

    fn of(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"abort"
            | b"exit"
            | b"_exit"
            | b"_Exit"
            | b"quick_exit"
            | b"pthread_exit"
            | b"err"
            | b"errx"
            | b"longjmp"
            | b"_longjmp"
            | b"siglongjmp"
            | b"__longjmp_chk"
            | b"__stack_chk_fail"
            | b"__chk_fail"
            | b"__assert_fail"
            | b"__cxa_throw"
            | b"__cxa_rethrow"
            | b"__cxa_bad_cast"
            | b"__cxa_bad_typeid"
            | b"__cxa_throw_bad_array_new_length"
            | b"_Unwind_Resume"
            | b"_ZSt9terminatev" => Self::NeverReturns,
            b"fork" | b"_Fork" | b"forkpty" | b"daemon" => Self::Forks,
            b"arch_prctl" => Self::SetsSegment,
            b"mcount" | b"_mcount" | b"__fentry__" => Self::Profiles,
            b"memcpy" | b"memmove" | b"memcmp" | b"bcmp" | b"__memcpy_chk" | b"memchr" | b"memmem"
            | b"write" | b"fwrite" | b"crc32" | b"adler32" | b"SHA1" | b"SHA256" | b"SHA512"
            | b"SHA256_Update" | b"HMAC_Update" | b"EVP_Digest" | b"EVP_DigestUpdate" => Self::ReadsArguments,
            b"mprotect" | b"pkey_mprotect" => Self::Protects,
            b"monstartup" | b"__monstartup" => Self::TakesBounds,
            b"syscall" => Self::MakesSystemCall,
            // std::__throw_length_error and its kin.
            [b'_', b'Z', b'S', b't', _, _, rest @ ..] if rest.starts_with(b"__throw_") => Self::NeverReturns,
            _ => return None,
        })
    }
}

/// Behaviours by the address that a call names: a function, a linker stub or a slot.
pub(super) fn find(binary: &Binary) -> FxHashMap<u64, Behaviour> {
    let slots = binary.relocations.iter().filter_map(|relocation| match relocation.value {
        Stored::Symbol { name, .. } => Some((relocation.site, name)),
        _ => None,
    });
    let defined = binary.symbols.iter().map(|symbol| (symbol.address, symbol.name));
    let mut known: FxHashMap<_, _> =
        slots.chain(defined).filter_map(|(address, name)| Some((address, Behaviour::of(name)?))).collect();
    for section in binary.code_sections().into_iter().filter(|section| regions::holds_stubs(section)) {
        // Stubs are a multiple of 8 bytes long. mold's load an index before they jump.
        for stub in section.range().step_by(8) {
            let jump = instructions_at(binary, stub)
                .take(abi_of(binary).stub_length)
                .find(|it| !it.control().continues());
            if let Some(&behaviour) =
                jump.as_ref().and_then(|it| it.branch_slot()).and_then(|slot| known.get(&slot))
            {
                known.insert(stub, behaviour);
            }
        }
    }
    known
}
