//! The names of the optimizations.

use std::str::FromStr;

macro_rules! passes {
    ($($(#[$doc:meta])* $pass:ident $name:literal,)*) => {
        /// An optimization that can be turned off.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Pass {
            $($(#[$doc])* $pass,)*
        }

        impl Pass {
            /// Every pass.
            pub const ALL: &[Self] = &[$(Self::$pass),*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$pass => $name,)*
                }
            }
        }
    };
}

passes! {
    /// Orders blocks so that frequent branches fall through.
    BlockOrder "block-order",
    /// Moves rarely run blocks away from the rest.
    Split "split",
    /// Orders functions so that callers lie near their callees.
    FunctionOrder "function-order",
    /// Aligns hot functions, and their short loops.
    Align "align",
    /// Turns calls through constant pointers into direct calls, and calls to linker stubs into calls
    /// through their slots.
    DirectCalls "direct-calls",
    /// Tests that a library's call to its own exported function is not interposed, and makes it directly.
    LibraryCalls "library-calls",
    /// Gives identical functions one copy.
    Fold "fold",
    /// Runs the paths of a function that call nothing with no frame and no saved registers.
    Frameless "frameless",
    /// Runs small callees, or their early exits, in place of hot calls.
    Inline "inline",
    /// Tests for the usual target of a hot indirect call, and calls it directly.
    PromoteCalls "promote-calls",
    /// Tests for the usual case of a hot switch, and jumps to it directly.
    PromoteCases "promote-cases",
    /// Drops the guard of a private table where the compiler has just checked the bounds.
    DropGuards "drop-guards",
    /// Sends branches that lead to a jump straight to its target.
    ThreadJumps "thread-jumps",
    /// Replaces a hot jump to a short block with a copy of that block.
    DuplicateTails "duplicate-tails",
    /// Carries constants and copies across inlined calls and into duplicated tails, and removes dead code there.
    Propagate "propagate",
    /// Points virtual tables at the copies.
    RedirectPointers "redirect-pointers",
    /// Leaves a function where it is unless its copy is predicted to be faster.
    Select "select",
}

impl FromStr for Pass {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| {
            format!(
                "no such pass; choose from {}",
                Self::ALL.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ")
            )
        })
    }
}
