//! How users name functions.

use std::fmt;

use afterlink_analysis::{FunctionId, Program};

use crate::Error;

/// Narrows the functions that move, to find the one that causes trouble.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// If not empty, no other function moves.
    pub only: Vec<Selector>,
    /// These stay.
    pub skip: Vec<Selector>,
    /// Only this many of the remaining candidates move, counting by address.
    pub max_functions: Option<usize>,
}

/// Names one function, or several that share a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// A symbol's name, as in the symbol table.
    Name(String),
    /// Any address within the function.
    Address(u64),
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name),
            Self::Address(address) => write!(formatter, "{address:#x}"),
        }
    }
}

impl Selector {
    /// Like [`functions`](Self::functions), but naming nothing is an error.
    pub fn resolve(&self, program: &Program) -> Result<Vec<FunctionId>, Error> {
        let named = self.functions(program);
        if named.is_empty() { Err(Error::NoSuchFunction(self.to_string())) } else { Ok(named) }
    }

    /// The functions of `program` that this names.
    pub fn functions(&self, program: &Program) -> Vec<FunctionId> {
        match self {
            Self::Address(address) => program.function_at(*address).into_iter().collect(),
            Self::Name(name) => {
                let symbols = program.binary.symbols.iter().filter(|symbol| symbol.name == name.as_bytes());
                symbols.filter_map(|symbol| program.function_at(symbol.address)).collect()
            }
        }
    }
}
