//! Registers, and the facts about a processor that are plain data.

/// A set of general registers by their numbers, or a set of status flags.
pub type Mask = u64;

/// A general register, whatever part of it an instruction uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub(crate) u8);

impl Register {
    /// No processor has more.
    pub const LIMIT: usize = 32;

    /// Its number, which is below [`Self::LIMIT`].
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The set that holds only this register.
    pub const fn mask(self) -> Mask {
        1 << self.0
    }

    /// The members of `set`, by rising number.
    pub fn all_in(mut set: Mask) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let lowest = (set != 0).then(|| Self(set.trailing_zeros() as u8))?;
            set &= set - 1;
            Some(lowest)
        })
    }
}

/// The calling convention, the system calls and the sizes of one processor.
#[derive(Debug)]
pub struct Abi {
    /// The name of each general register.
    pub register_names: &'static [&'static str],
    /// The DWARF number of each general register.
    pub dwarf_numbers: &'static [u8],
    /// The stack pointer.
    pub stack_pointer: Register,
    /// The frame pointer, in code that has one.
    pub frame_pointer: Register,
    /// The register where a call leaves its return address; empty if that goes on the stack.
    pub link_register: Mask,
    /// A register that a platform may keep for itself, as for a shadow call stack; empty if there is none.
    pub platform_register: Mask,
    /// The registers of the arguments, in order.
    pub arguments: &'static [Register],
    /// The registers that a callee keeps, the stack pointer among them.
    pub callee_saved: Mask,
    /// The registers that may hold a result.
    pub results: Mask,
    /// The registers that are neither kept by a callee nor arguments.
    pub scratch: Mask,
    /// All status flags.
    pub flags: Mask,
    /// The flags that tell less from greater.
    pub order_flags: Mask,
    /// The flags that the cheapest counter changes.
    pub counter_flags: Mask,
    /// The register that holds the number of a system call.
    pub system_call_number: Register,
    /// The numbers of `mprotect` and its like.
    pub protecting_calls: &'static [u64],
    /// The numbers of the system calls that may return in a new thread or process.
    pub spawning_calls: &'static [u64],
    /// What C libraries put before the abort handler of a restartable sequence.
    pub abort_signature: &'static [u8],
    /// Instructions start at multiples of this.
    pub instruction_alignment: u64,
    /// What compilers align functions to by default.
    pub function_alignment: u64,
    /// The size of the jump that diverts original code to its copy.
    pub patch_size: u64,
    /// The size of the instruction that marks a legal target of indirect branches.
    pub landing_marker_size: u64,
    /// The most instructions in a linker's stub.
    pub stub_length: usize,
    /// Whether conditional branches reach no further than their function, and the others not across every file.
    pub has_short_branches: bool,
    /// The size of a cache line.
    pub cache_line: u64,
    /// The byte that fills gaps in code, and traps if it is run.
    pub trap_byte: u8,
}

impl Abi {
    /// The registers of the first `count` arguments.
    pub fn first_arguments(&self, count: usize) -> Mask {
        self.arguments.iter().take(count).fold(0, |set, register| set | register.mask())
    }

    /// The registers that a function must hand back as it got them, or else return by.
    pub fn kept(&self) -> Mask {
        self.callee_saved | self.link_register
    }

    /// The registers of all arguments.
    pub fn all_arguments(&self) -> Mask {
        self.first_arguments(self.arguments.len())
    }
}
