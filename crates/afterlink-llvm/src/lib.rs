//! Reads the control flow of functions from LLVM IR text, as clang and rustc print it.
//!
//! Only functions, labels, terminators and branch weights are read. Of any other instruction the reader
//! sees the first words and skips the rest of the line. Functions are read in parallel, and names borrow
//! from the text.
//!
//! ```
//! let text = br#"
//! define void @spin(i1 %again) {
//!   br label %loop
//! loop:
//!   br i1 %again, label %loop, label %"the end", !prof !0
//! "the end":
//!   ret void
//! }
//! !0 = !{!"branch_weights", i32 3, i32 1}
//! "#;
//! let spin = &afterlink_llvm::parse(text)?[0];
//! assert_eq!(spin.blocks, ["0", "loop", "the end"]);
//! assert_eq!(afterlink_flow::frequency::block_frequencies(&spin.cfg, &spin.weights), [1.0, 4.0, 1.0]);
//! # Ok::<(), afterlink_llvm::Error>(())
//! ```

mod body;
mod header;
mod lexer;
mod module;
mod terminator;

use std::borrow::Cow;

use afterlink_flow::Cfg;
use rayon::prelude::*;

use module::Module;

/// The control flow of one function definition.
#[derive(Clone, Debug, PartialEq)]
pub struct Function<'a> {
    /// Its name, without `@`, quotes or escapes.
    pub name: Cow<'a, str>,
    /// The label of each block, likewise. A block with no label has the number that LLVM gives it.
    pub blocks: Vec<Cow<'a, str>>,
    /// Its graph. Block 0 is the entry, and a block's edges are in the order of its terminator's labels.
    pub cfg: Cfg,
    /// The branch weight of each edge, or 1 where there is none.
    pub weights: Vec<f64>,
}

/// Malformed IR.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    /// The line, counting from 1.
    pub line: usize,
    /// What is wrong there.
    pub message: String,
}

/// An error at a byte offset. Lines are counted only for the one that is reported.
struct Fault {
    offset: usize,
    message: String,
}

impl Fault {
    fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

/// Reads every function that `text` defines, in order.
///
/// # Errors
/// The first fault in the parts that are read.
pub fn parse(text: &[u8]) -> Result<Vec<Function<'_>>, Error> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    read(text).map_err(|Fault { offset, message }| Error {
        line: 1 + memchr::memchr2_iter(b'\n', b'\r', &text[..offset])
            .filter(|&end| !text[end..].starts_with(b"\r\n"))
            .count(),
        message,
    })
}

fn read(text: &[u8]) -> Result<Vec<Function<'_>>, Fault> {
    let module = Module::index(text);
    module.check_top_level(0..module.start_of(0))?;
    let read_one = |index: usize| {
        let limit = module.start_of(index + 1);
        let (function, end) = body::read(&module, module.start_of(index)..limit)?;
        module.check_top_level(end..limit).map(|()| function)
    };
    // Collecting straight into a `Result` would report whichever fault a thread met first.
    let results: Vec<_> = (0..module.function_count()).into_par_iter().map(read_one).collect();
    results.into_iter().collect()
}
