//! The code that moves an output's hot copies to huge pages as it starts.
//!
//! It maps aligned memory, asks for huge pages, fills it from the file's mapping and moves it over that. If the range is
//! not aligned, or any system call fails, the file's mapping stays. It keeps the registers that an entry point or an
//! initializer is given.

#[rustfmt::skip]
const STUB: &[u8] = &[
    0xf3, 0x0f, 0x1e, 0xfa,                      // endbr64
    0x57,                                        // push rdi
    0x56,                                        // push rsi
    0x52,                                        // push rdx
    0x53,                                        // push rbx
    0x55,                                        // push rbp
    0x48, 0x8d, 0x1d, 0x00, 0x00, 0x00, 0x00,    // lea rbx, [start]
    0xbd, 0x00, 0x00, 0x00, 0x00,                // mov ebp, size
    0xf7, 0xc3, 0xff, 0xff, 0x1f, 0x00,          // test ebx, 0x1fffff
    0x0f, 0x85, 0xad, 0x00, 0x00, 0x00,          // jne done
    0x31, 0xff,                                  // xor edi, edi
    0x48, 0x8d, 0xb5, 0x00, 0x00, 0x20, 0x00,    // lea rsi, [rbp+0x200000]
    0xba, 0x03, 0x00, 0x00, 0x00,                // mov edx, PROT_READ | PROT_WRITE
    0x41, 0xba, 0x22, 0x00, 0x00, 0x00,          // mov r10d, MAP_PRIVATE | MAP_ANONYMOUS
    0x49, 0x83, 0xc8, 0xff,                      // or r8, -1
    0x45, 0x31, 0xc9,                            // xor r9d, r9d
    0xb8, 0x09, 0x00, 0x00, 0x00,                // mov eax, SYS_mmap
    0x0f, 0x05,                                  // syscall
    0x48, 0x85, 0xc0,                            // test rax, rax
    0x0f, 0x88, 0x82, 0x00, 0x00, 0x00,          // js done
    0x48, 0x89, 0xc7,                            // mov rdi, rax
    0x4c, 0x8d, 0x80, 0xff, 0xff, 0x1f, 0x00,    // lea r8, [rax+0x1fffff]
    0x49, 0x81, 0xe0, 0x00, 0x00, 0xe0, 0xff,    // and r8, -0x200000
    0x4c, 0x89, 0xc6,                            // mov rsi, r8
    0x48, 0x29, 0xfe,                            // sub rsi, rdi
    0xb8, 0x0b, 0x00, 0x00, 0x00,                // mov eax, SYS_munmap
    0x0f, 0x05,                                  // syscall
    0x49, 0x8d, 0x3c, 0x28,                      // lea rdi, [r8+rbp*1]
    0x48, 0xf7, 0xde,                            // neg rsi
    0x48, 0x81, 0xc6, 0x00, 0x00, 0x20, 0x00,    // add rsi, 0x200000
    0xb8, 0x0b, 0x00, 0x00, 0x00,                // mov eax, SYS_munmap
    0x0f, 0x05,                                  // syscall
    0x4c, 0x89, 0xc7,                            // mov rdi, r8
    0x89, 0xee,                                  // mov esi, ebp
    0xba, 0x0e, 0x00, 0x00, 0x00,                // mov edx, MADV_HUGEPAGE
    0xb8, 0x1c, 0x00, 0x00, 0x00,                // mov eax, SYS_madvise
    0x0f, 0x05,                                  // syscall
    0x85, 0xc0,                                  // test eax, eax
    0x75, 0x33,                                  // jne discard
    0x48, 0x89, 0xde,                            // mov rsi, rbx
    0x89, 0xe9,                                  // mov ecx, ebp
    0xf3, 0xa4,                                  // rep movsb
    0x4c, 0x89, 0xc7,                            // mov rdi, r8
    0x89, 0xee,                                  // mov esi, ebp
    0xba, 0x05, 0x00, 0x00, 0x00,                // mov edx, PROT_READ | PROT_EXEC
    0xb8, 0x0a, 0x00, 0x00, 0x00,                // mov eax, SYS_mprotect
    0x0f, 0x05,                                  // syscall
    0x85, 0xc0,                                  // test eax, eax
    0x75, 0x17,                                  // jne discard
    0x89, 0xea,                                  // mov edx, ebp
    0x41, 0xba, 0x03, 0x00, 0x00, 0x00,          // mov r10d, MREMAP_MAYMOVE | MREMAP_FIXED
    0x49, 0x89, 0xd8,                            // mov r8, rbx
    0xb8, 0x19, 0x00, 0x00, 0x00,                // mov eax, SYS_mremap
    0x0f, 0x05,                                  // syscall
    0x48, 0x85, 0xc0,                            // test rax, rax
    0x79, 0x07,                                  // jns done
    0xb8, 0x0b, 0x00, 0x00, 0x00,                // discard: mov eax, SYS_munmap
    0x0f, 0x05,                                  // syscall
    0x5d,                                        // done: pop rbp
    0x5b,                                        // pop rbx
    0x5a,                                        // pop rdx
    0x5e,                                        // pop rsi
    0x5f,                                        // pop rdi
    0xe9, 0x00, 0x00, 0x00, 0x00,                // jmp next
];
/// Where the stub's three fields lie.
const START: usize = 0x0c;
const SIZE: usize = 0x11;
const NEXT: usize = STUB.len() - 4;

pub(super) fn stub(address: u64, range: std::ops::Range<u64>, next: u64) -> Option<Vec<u8>> {
    let distance = |field: usize, target: u64| target.wrapping_sub(address + field as u64 + 4);
    let mut bytes = STUB.to_vec();
    for (field, value) in
        [(START, distance(START, range.start)), (SIZE, range.end - range.start), (NEXT, distance(NEXT, next))]
    {
        bytes[field..][..4].copy_from_slice(&i32::try_from(value as i64).ok()?.to_le_bytes());
    }
    Some(bytes)
}
