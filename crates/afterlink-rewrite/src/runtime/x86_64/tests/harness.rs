//! Loads the runtime as an instrumented file would hold it, and stands in for instrumented code.

use std::arch::asm;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::ptr;

use afterlink_profile::{BlockShape, EdgeCount, FunctionProfile, Profile, live};

use crate::runtime::{Addresses, Runtime};

pub const IMAGE_BASE: u64 = 0x40_0000;
pub const FUNCTION: u64 = IMAGE_BASE + 0x1000;
const ARCH_SET_GS: u64 = 0x1001;
pub const ARCH_SET_FS: u64 = 0x1002;
pub const ARCH_GET_FS: u64 = 0x1003;
const ARCH_GET_GS: u64 = 0x1004;

/// The counter of `FUNCTION`, which lies on the second page.
const COUNTER: u32 = 600;

pub fn layout(binary: u128) -> live::Layout {
    let function = |address, counters| {
        let entry = EdgeCount { from: None, to: Some(0), count: 1 };
        let mut edges = vec![EdgeCount { from: Some(0), to: None, count: 0 }];
        edges.resize(1 + counters as usize, entry);
        let blocks = vec![BlockShape { address, size: 0x1_0000, instructions: 1, hash: 1 }];
        live::Record::new(&FunctionProfile { address, blocks, edges, ..FunctionProfile::default() })
    };
    live::Layout::new(
        Default::default(),
        binary,
        IMAGE_BASE,
        [function(FUNCTION + 0x1_0000, COUNTER), function(FUNCTION, 1)].into_iter().collect(),
        1,
    )
}

/// A place for a live file.
pub struct Scene {
    pub path: PathBuf,
    _directory: tempfile::TempDir,
}

impl Scene {
    pub fn new() -> Scene {
        let directory = tempfile::tempdir().unwrap();
        Scene { path: directory.path().join("counts"), _directory: directory }
    }

    /// How often the file says that `FUNCTION` was left.
    pub fn count(&self) -> u64 {
        let profile = Profile::read(&self.path).unwrap();
        assert_eq!(profile.functions.iter().map(|function| function.address).collect::<Vec<_>>(), [FUNCTION]);
        profile.functions[0].edges[0].count
    }

    pub fn load(&self, sharded: bool) -> Loaded {
        let layout = layout(1);
        let runtime = Runtime::new(
            crate::runtime::Blob::of(afterlink_elf::Processor::X86_64).unwrap(),
            &layout,
            &self.path,
            live::Access::Private,
            sharded,
        );
        let constants = IMAGE_BASE + 8;
        let mut constant_bytes = vec![0; runtime.constants_size()];
        runtime.write_constants(&mut constant_bytes);
        let code = (constants + constant_bytes.len() as u64).next_multiple_of(64);
        let zeroed = (code + runtime.code_size() as u64).next_multiple_of(live::STRIPE_SIZE);
        let image = IMAGE_BASE..zeroed + runtime.zeroed_size();
        let size = image.end - image.start;
        let linked = runtime.link(&Addresses { code, constants, zeroed, image });
        assert_eq!(linked.code.len(), runtime.code_size());

        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses a free range.
        let base = unsafe { libc::mmap(ptr::null_mut(), size as usize, protection, flags, -1, 0) };
        assert_ne!(base, libc::MAP_FAILED);
        let loaded = |address: u64| base as u64 + address - IMAGE_BASE;
        // SAFETY: everything lies within the new mapping.
        unsafe {
            for (address, bytes) in [(constants, &constant_bytes), (code, &linked.code)] {
                ptr::copy_nonoverlapping(bytes.as_ptr(), loaded(address) as *mut u8, bytes.len());
            }
            assert_eq!(
                libc::mprotect(base, (zeroed - IMAGE_BASE) as usize, libc::PROT_READ | libc::PROT_EXEC),
                0
            );
        }
        Loaded {
            enter: loaded(linked.enter),
            record: loaded(linked.record),
            counter: loaded(zeroed + live::Layout::counter_offset(COUNTER)),
            base: base as u64,
            size,
            sharded,
        }
    }
}

/// The runtime in memory, with run-time addresses.
pub struct Loaded {
    pub enter: u64,
    pub record: u64,
    counter: u64,
    base: u64,
    size: u64,
    sharded: bool,
}

impl Loaded {
    pub fn image(&self) -> Range<u64> {
        self.base..self.base + self.size
    }

    /// Enters, then runs `FUNCTION` and enters again `times` times.
    pub fn run(&self, times: u64) {
        // SAFETY: the hook changes no register.
        let enter = || unsafe { asm!("call {}", in(reg) self.enter) };
        enter();
        for _ in 0..times {
            self.add(1);
            enter();
        }
    }

    pub fn add(&self, amount: u64) {
        // SAFETY: the counter is mapped in every shard.
        unsafe {
            if self.sharded {
                asm!("add gs:[{}], {}", in(reg) self.counter, in(reg) amount);
            } else {
                asm!("add [{}], {}", in(reg) self.counter, in(reg) amount);
            }
        }
    }

    /// Records a transfer from a link-time site to a run-time target.
    pub fn transfer(&self, site: u64, target: u64) {
        // SAFETY: the hook changes no register, and the stack is put back.
        unsafe {
            asm!(
                "push {}", "push {}", "call {}", "add rsp, 16",
                in(reg) target, in(reg) site - IMAGE_BASE, in(reg) self.record,
            );
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing runs in it.
        unsafe { libc::munmap(self.base as *mut _, self.size as usize) };
    }
}

/// Runs `body` in a child process, which fails if it panics.
pub fn fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the bodies take no lock that another thread could hold, and the child never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into()),
            child => child,
        }
    }
}

/// The child's wait status.
pub fn wait(child: libc::pid_t) -> i32 {
    let mut status = 0;
    // SAFETY: the kernel writes to `status` only.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    status
}

pub fn segment_base(request: u64) -> u64 {
    let mut base = 0u64;
    // SAFETY: the kernel writes to `base` only.
    assert_eq!(unsafe { libc::syscall(libc::SYS_arch_prctl, request, &raw mut base) }, 0);
    base
}

pub fn gs_base() -> u64 {
    segment_base(ARCH_GET_GS)
}

pub fn set_gs_base(base: u64) {
    // SAFETY: neither Rust nor libc uses `gs`.
    assert_eq!(unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, base) }, 0);
}

/// Calls `hook` with the given flags, a pattern in every register, and the stack `skew` bytes off alignment.
pub fn assert_state_survives(hook: u64, flags: u64, skew: u64) {
    const GENERAL: usize = 15;
    const WORDS: usize = GENERAL + 1 + 16 * 2;
    let mut before: [u64; WORDS] =
        std::array::from_fn(|n| (n as u64 + 1).wrapping_mul(0x0123_4567_89ab_cdef));
    before[GENERAL] = flags | 0x202;
    let mut after = before;
    // SAFETY: the state is copied to the stack and back; rbx, rbp, rsp and the direction flag are restored.
    unsafe {
        asm!(
            "push rbx", "push rbp", "mov rbx, rsp", "sub rsp, rdx",
            "push rbx", "push rsi", "push rax",
            "sub rsp, 8 * {words}", "mov rdi, rsp", "mov ecx, {words}", "rep movsq",
            ".irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15",
            "pop \\r",
            ".endr",
            "popfq",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "movups xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "call [rsp + 256]",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "movups [rsp + 16 * \\n], xmm\\n",
            ".endr",
            "pushfq",
            ".irp r, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax",
            "push \\r",
            ".endr",
            "cld", "mov rsi, rsp", "mov rdi, [rsp + 8 * {words} + 8]", "mov ecx, {words}", "rep movsq",
            "mov rsp, [rsp + 8 * {words} + 16]", "pop rbp", "pop rbx",
            words = const WORDS,
            in("rax") hook, in("rdx") skew, in("rsi") after.as_mut_ptr(),
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    assert_eq!(before, after);
}
