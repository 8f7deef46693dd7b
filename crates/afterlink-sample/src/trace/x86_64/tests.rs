//! Compares the interpreter with the processor, on code and memory of this very process.

use std::arch::naked_asm;

use afterlink_needs::needs;
use fastrand::Rng;

use super::code::Code;
use super::machine::{Machine, RSP, Value};

type Native = unsafe extern "C" fn(u64, u64, u64, u64) -> u64;

const RETURN_ADDRESS: u64 = 0x1234;
/// `rdi`, `rsi`, `rdx` and `rcx`.
const ARGUMENTS: [usize; 4] = [7, 6, 2, 1];

/// Interprets a call of the function at `address`, and returns the machine if the call came back.
fn interpret(mut address: u64, arguments: [u64; 4]) -> Option<Machine> {
    let (mut machine, mut registers, stack) = (Machine::new(), [0; 16], vec![0u64; 4096]);
    ARGUMENTS.iter().zip(arguments).for_each(|(&number, value)| registers[number] = value);
    registers[RSP] = stack[4000..].as_ptr() as u64 & !15;
    machine.start(registers, 0);
    machine.memory.reset(std::process::id());
    machine.push(Some(RETURN_ADDRESS));
    let mut code = Code::default();
    while address != RETURN_ADDRESS {
        let run = code.run_at(address, 0, |buffer| machine.memory.read_known(address, buffer))?;
        address = code.execute(run, address, &mut machine)?;
    }
    Some(machine)
}

fn result(function: Native, arguments: [u64; 4]) -> Value {
    interpret(function as usize as u64, arguments)?.general(0, 8)
}

/// A function of the given instructions. It starts with `rax = rdi`, and returns `rax`.
macro_rules! case {
    ($($text:expr),+) => {{
        #[unsafe(naked)]
        unsafe extern "C" fn code(_: u64, _: u64, _: u64, _: u64) -> u64 {
            naked_asm!("mov rax, rdi", $($text),+, "ret")
        }
        (concat!($($text, "; "),+), code as Native)
    }};
}

/// Cases that leave their result in `rax`.
macro_rules! results {
    ($($text:literal)*) => { [$(case!($text)),*] };
}

/// Cases whose result and whose flags, but for the overflow, are compared.
macro_rules! with_flags {
    ($($text:literal)*) => {
        [$(case!($text, "setc r8b; setz r9b; sets r10b; add al, r8b; add r9b, r9b; xor al, r9b; shl r10b, 2; xor al, r10b")),*]
    };
}

/// Cases on `xmm0 = rdi:rsi` and `xmm1 = rdx:rcx`, whose result is a mix of both halves of `xmm0`.
macro_rules! on_vectors {
    ($($text:literal)*) => {
        [$(case!(
            "mov [rsp-16], rsi; mov [rsp-8], rdi; mov [rsp-32], rcx; mov [rsp-24], rdx",
            "movups xmm0, [rsp-16]; movdqu xmm1, [rsp-32]",
            $text,
            "movups [rsp-16], xmm0; imul rax, [rsp-8], 12345; add rax, [rsp-16]"
        )),*]
    };
}

fn agree(cases: &[(&str, Native)]) {
    let mut random = Rng::with_seed(1);
    let mut operand = || match random.u8(..4) {
        0 => random.i64(-2..3) as u64,
        1 => (1u64 << random.choice([7, 15, 31, 32, 63]).unwrap()) - random.u64(..2),
        2 => random.u64(..70),
        _ => random.u64(..),
    };
    for &(text, function) in cases {
        for _ in 0..60 {
            let arguments @ [a, b, c, d] = [(); 4].map(|()| operand());
            // SAFETY: the cases take any integers, and write only to scratch registers and the red zone.
            let expected = unsafe { function(a, b, c, d) };
            assert_eq!(result(function, arguments), Some(expected), "{text} on {arguments:x?}");
        }
    }
}

#[test]
fn integer_results_match_the_processor() {
    agree(&results![
        "mov ah, cl" "mov ax, si" "movzx eax, dh" "movsx rax, si" "movsxd rax, edx" "cbw" "cwde" "cdqe"
        "cqo; mov rax, rdx" "cdq; mov rax, rdx" "lea eax, [rsi+rdx*4-7]" "lea rax, [esi+edx]" "not ax"
        "bswap eax" "xchg al, dh; add rax, rdx" "push rsi; push -3; pop rax; pop rdx; sub rax, rdx"
        "push rbp; mov rbp, rsp; push rsi; mov rax, [rbp-8]; leave"
        "mov [rsp-8], rsi; mov [rsp-6], dl; add word ptr [rsp-5], 999; mov rax, [rsp-8]"
        "rol eax, cl" "ror al, cl" "rol rax, 13" "shld rax, rsi, cl" "shrd eax, esi, 5"
        "imul eax, esi; seto al" "imul rax, rsi, -77" "mul rsi; setc cl; xor rax, rdx; add al, cl"
        "imul esi; seto cl; xor rax, rdx; add al, cl" "or rsi, 1; xor edx, edx; div rsi; xor rax, rdx"
        "and esi, 0xfff; inc esi; cdq; idiv esi; xor rax, rdx" "or rsi, 8; bsf rax, rsi" "or esi, 8; bsr eax, esi"
        "bt esi, ecx; setc al" "bts rax, rcx" "btr eax, 5" "btc rax, rsi"
        "cmp rsi, rdx; setl al; setbe ah" "cmp esi, edx; setg al; seto ah" "cmp cl, dl; setle al; setp ah"
        "add si, dx; setge al; seta ah" "cmp rsi, rdx; cmovb eax, ecx" "test sil, 3; cmovne rax, rcx"
        "mov al, sil" "mov eax, -5" "mov rax, -5" "mov ax, -5" "movzx eax, sil" "movsx ax, dl" "lea ax, [rsi+rcx*8]"
        "mov [rsp-8], rsi; movsx eax, byte ptr [rsp-7]" "mov [rsp-8], rsi; mov ax, [rsp-5]"
        "mov [rsp-8], rsi; mov dword ptr [rsp-7], -2; mov byte ptr [rsp-2], 200; mov rax, [rsp-8]"
        "lea rax, [rip+2f]; 2: sub rax, rsi" "mov eax, [rip+2f]; 2: nop" "push rsp; pop rax; sub rax, rsp"
        "lea rdi, [rsp-64]; mov ecx, 5; rep stosq; mov rax, [rsp-32]"
        "mov [rsp-8], rsi; lea rsi, [rsp-8]; lea rdi, [rsp-40]; mov ecx, 8; rep movsb; mov rax, [rdi-8]"
    ]);
}

#[test]
fn flags_match_the_processor() {
    agree(&with_flags![
        "add rax, rsi" "add al, -3" "sub eax, esi" "sub ax, 300" "and eax, -16" "or rax, rsi" "xor ah, dl"
        "cmp rsi, rdx; adc eax, ecx" "cmp rsi, rdx; sbb rax, rcx" "cmp rsi, rdx; sbb eax, eax" "neg eax"
        "cmp rsi, rdx; inc al" "cmp rsi, rdx; dec rax" "cmp rsi, rdx; shl rax, cl" "cmp rsi, rdx; shr eax, cl"
        "sar ax, 3" "shl al, 1" "cmp rsi, rdx; sar rax, cl" "xadd rax, rsi; xor rax, rsi"
        "mov [rsp-8], rsi; cmpxchg [rsp-8], rdx; cmovz rax, [rsp-8]" "popcnt eax, esi"
        "xor eax, eax" "sub al, al" "cmp al, 200" "cmp eax, -7" "test si, dx" "shr eax, 31" "sar rax, 9" "shl ax, 20"
        "mov [rsp-8], rsi; cmp byte ptr [rsp-8], -1" "mov [rsp-8], rsi; sub eax, [rsp-6]" "mov [rsp-8], rsi; test [rsp-8], dl"
        "mov [rsp-8], rsi; xor [rsp-8], edx; mov rax, [rsp-8]"
    ]);
}

#[test]
fn vector_results_match_the_processor() {
    agree(&on_vectors![
        "pxor xmm0, xmm1" "pandn xmm0, xmm1" "xorps xmm5, xmm5; por xmm0, xmm5" "paddq xmm0, xmm1"
        "pcmpeqd xmm6, xmm6; paddd xmm0, xmm6" "psubb xmm0, xmm1" "pminub xmm0, xmm1" "pcmpgtd xmm0, xmm1"
        "pcmpeqb xmm0, xmm1; pmovmskb eax, xmm0; movd xmm0, eax" "movmskps eax, xmm1; movq xmm0, rax"
        "punpcklbw xmm0, xmm1" "punpckldq xmm0, xmm1" "punpckhqdq xmm0, xmm1" "pshufd xmm0, xmm1, 0x1b"
        "pshuflw xmm0, xmm1, 0x72" "shufps xmm0, xmm1, 0x8d" "shufpd xmm0, xmm1, 1" "movlhps xmm0, xmm1"
        "movhlps xmm0, xmm1" "movhps xmm0, [rsp-32]" "movhps [rsp-40], xmm1; movlps xmm0, [rsp-40]"
        "movss xmm0, xmm1" "movsd xmm0, qword ptr [rsp-24]" "movq xmm0, xmm1"
        "cvtsi2sd xmm0, esi; cvtsi2sd xmm1, rdx; mulsd xmm0, xmm1; subsd xmm0, xmm1"
        "cvtsi2sd xmm0, esi; cvttsd2si rax, xmm0; movq xmm0, rax"
        "ucomisd xmm0, xmm1; seta al; setp ah; movd xmm0, eax" "comiss xmm0, xmm1; setb al; sete ah; movd xmm0, eax"
    ]);
}

#[test]
#[needs(avx2)]
fn newer_instructions_match_the_processor() {
    assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2"));
    agree(&results![
        "tzcnt eax, esi" "lzcnt eax, esi" "blsr rax, rsi" "blsmsk eax, esi" "blsi rax, rsi"
        "andn rax, rsi, rdx" "bzhi eax, esi, ecx; adc eax, 0" "sarx eax, esi, ecx" "shlx rax, rsi, rcx"
        "shrx eax, esi, ecx" "rorx eax, esi, 9"
    ]);
    agree(&on_vectors![
        "pshufb xmm0, xmm1" "pinsrq xmm0, rcx, 1" "pextrd eax, xmm1, 3; vpinsrd xmm0, xmm1, eax, 1"
        "vpbroadcastb ymm2, xmm1; vpcmpeqb ymm3, ymm2, [rsp-32]; vpmovmskb eax, ymm3; vmovd xmm0, eax; vzeroupper"
    ]);
}

/// Whichever versions the C library has chosen for this processor.
#[test]
fn string_functions_run_to_their_end() {
    let text: Vec<u8> = (0..900).map(|index| b'a' + (index % 23) as u8).chain([0; 100]).collect();
    let (mut other, target) = (text.clone(), vec![0u8; 1000]);
    other[700] = b'~';
    let [start, changed, copy] = [&text, &other, &target].map(|bytes| bytes.as_ptr() as u64);
    let run = |function: *const (), arguments| interpret(function as u64, arguments).unwrap();
    for size in [0, 1, 7, 16, 31, 33, 100, 300, 800] {
        let length = run(libc::strlen as _, [start + 900 - size, 0, 0, 0]);
        assert_eq!(length.general(0, 8), Some(size));
        let order = run(libc::memcmp as _, [start, changed, size, 0]).general(0, 4);
        assert_eq!(order.map(|it| (it as i32).signum()), Some(-i32::from(size > 700)));
        let mut copied = run(libc::memcpy as _, [copy, start, size, 0]);
        let bytes: Option<Vec<u8>> =
            (0..size).map(|at| Some(copied.memory.load(copy + at, 1)? as u8)).collect();
        assert_eq!(bytes.unwrap(), text[..size as usize]);
    }
    assert!(target.iter().all(|&byte| byte == 0), "the process's own memory must stay as it was");
}

#[test]
fn an_unknown_value_ends_a_trace_only_when_it_decides_a_branch() {
    let [overwritten, stored, partial, unmapped, decides, system_call] = results![
        "rdtsc; mov eax, 5" "rdtsc; push rax; pop rax" "rdtsc; mov al, 9; movzx eax, al" "mov rax, [8]"
        "rdtsc; test eax, eax; jz 2f; 2: mov eax, 5" "syscall; mov eax, 5"
    ]
    .map(|(_, function)| interpret(function as usize as u64, [0; 4]).map(|machine| machine.general(0, 8)));
    assert_eq!(
        [overwritten, stored, partial, unmapped],
        [Some(Some(5)), Some(None), Some(Some(9)), Some(None)]
    );
    assert_eq!([decides, system_call], [None, None]);
}
