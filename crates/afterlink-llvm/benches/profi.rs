//! `profi DIRECTORY` sets one inference problem to afterlink and to LLVM. `bench/flow` runs it.
//!
//! For each of a few seeds it writes a program-like function as `SEED.ll` and its noisy block counts as
//! the sample profile `SEED.prof`. It prints the seed, and the CPU seconds that afterlink takes on them.

#[expect(dead_code, reason = "one of the shapes is enough here")]
#[path = "../../afterlink-flow/tests/flow/shapes.rs"]
mod shapes;

use std::fs::File;
use std::hint::black_box;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use afterlink_flow::Cfg;
use afterlink_flow::infer::{Costs, Observed, infer};
use rustix::time::{ClockId, clock_gettime};

const BLOCKS: usize = 5_000;
const SEEDS: u64 = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(directory) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        println!("run this benchmark through bench/flow");
        return Ok(());
    };
    for seed in 0..SEEDS {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let function = shapes::program(BLOCKS, rng);
        let samples = function.samples(rng);
        let path = |extension| Path::new(&directory).join(format!("{seed}.{extension}"));
        write_ir(BufWriter::new(File::create(path("ll"))?), &function.cfg)?;
        write_samples(BufWriter::new(File::create(path("prof"))?), &samples)?;
        let text = std::fs::read(path("ll"))?;
        assert_eq!(afterlink_llvm::parse(&text)?[0].cfg, function.cfg, "LLVM must get the same graph");

        let start = clock_gettime(ClockId::ThreadCPUTime);
        black_box(infer(&function.cfg, &samples, &Costs::SAMPLES)?);
        let elapsed = clock_gettime(ClockId::ThreadCPUTime) - start;
        println!("{seed} {}.{:09}", elapsed.tv_sec, elapsed.tv_nsec);
    }
    Ok(())
}

/// Gives block N one instruction on the Nth line after the function's, which is how samples find it.
fn write_ir(mut out: impl Write, cfg: &Cfg) -> io::Result<()> {
    writeln!(out, r#"define void @f(ptr %p) "use-sample-profile" !dbg !3 {{"#)?;
    for block in cfg.blocks() {
        let line = block + 2;
        writeln!(out, "b{block}:")?;
        writeln!(out, "  %v{block} = load volatile i32, ptr %p, !dbg !DILocation(line: {line}, scope: !3)")?;
        match cfg.successors(block) {
            [] => writeln!(out, "  ret void")?,
            [next] => writeln!(out, "  br label %b{next}")?,
            [default, cases @ ..] => {
                let cases = cases.iter().zip(0..).map(|(to, value)| format!("i32 {value}, label %b{to} "));
                writeln!(out, "  switch i32 %v{block}, label %b{default} [ {}]", cases.collect::<String>())?;
            }
        }
    }
    out.write_all(
        br#"}
!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!0}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_C11, file: !2, emissionKind: LineTablesOnly)
!2 = !DIFile(filename: "f.c", directory: "")
!3 = distinct !DISubprogram(name: "f", file: !2, line: 1, type: !4, spFlags: DISPFlagDefinition, unit: !1)
!4 = !DISubroutineType(types: !{})
"#,
    )?;
    out.flush()
}

/// A block with no line in the profile is unknown to LLVM too.
fn write_samples(mut out: impl Write, samples: &Observed) -> io::Result<()> {
    let total: u64 = samples.blocks.iter().filter_map(|weight| weight.count()).sum();
    writeln!(out, "f:{total}:{}", samples.blocks[0].count().unwrap_or(0))?;
    for (weight, line) in samples.blocks.iter().zip(1..) {
        if let Some(count) = weight.count() {
            writeln!(out, " {line}: {count}")?;
        }
    }
    out.flush()
}
