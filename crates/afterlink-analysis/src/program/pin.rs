//! The reasons why code stays where it is.

use std::fmt;

macro_rules! reasons {
    ($($name:ident $code:literal $phrase:literal,)*) => {
        /// Why a function keeps its address and all its bytes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum PinReason {
            $(#[doc = $phrase] $name,)*
        }

        impl PinReason {
            /// A stable name for machine-readable output.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$name => $code,)*
                }
            }
        }

        impl fmt::Display for PinReason {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$name => $phrase,)*
                })
            }
        }
    };
}

reasons! {
    LinkerStubs "linker-stubs" "stubs made by the linker",
    NoUnwindEntry "no-unwind-entry" "no unwind entry, unlike the rest of the file",
    ManagedRuntime "managed-runtime" "its runtime looks code up by address (Go, OCaml, Haskell, V8, GraalVM, Julia and the like)",
    Unreferenced "unreferenced" "no unwind entry, and no ordinary code or pointer leads to it",
    Undecodable "undecodable" "holds data or an unknown instruction",
    UnusualBranch "unusual-branch" "has a branch that cannot be lengthened (loop, jrcxz, xbegin, far)",
    OverlappingInstructions "overlapping-instructions" "is entered in the middle of an instruction",
    OddUnwindEntry "odd-unwind-entry" "its unwind entry is malformed, overlaps another or cannot describe a copy",
    OddExceptionTable "odd-exception-table" "its exception table is not understood",
    ComparedExceptionTable "compared-exception-table" "catches exceptions, and its runtime knows it by its table's address (D)",
    SignalFrame "signal-frame" "returns from signal handlers, and unwinders know it by its bytes",
    UsesReturnAddress "uses-return-address" "computes with the return address of one of its calls",
    PrivateConvention "private-convention" "no unwind entry, and needs values in registers that C functions only preserve",
    EntersRuntime "enters-runtime" "calls code that has no unwind entry and keeps its state in registers, as V8's entries do",
    LoaderFrame "loader-frame" "may call other files from glibc's loader, whose copies a backtrace could not place",
    SeeksOwnFrame "seeks-own-frame" "takes its own address, by which a backtrace may look for its frame",
    ReadAsData "read-as-data" "the program reads its bytes or computes with its address",
    InteriorAddress "interior-address" "an address inside it, or its end, is taken for more than a jump",
    ListedInstruction "listed-instruction" "a table names one of its instructions, as for a static key or a stack map",
    SectionBounds "section-bounds" "the program uses the bounds of its section",
    RestartableSequence "restartable-sequence" "holds a restartable sequence",
    PatchSite "patch-site" "has a site for tracers or profilers",
    TextRelocation "text-relocation" "the loader changes its bytes",
    TooLarge "too-large" "is larger than 4 MiB, or has too many table entries",
    Unencodable "unencodable" "its copy needs an instruction that cannot be encoded",
    OutOfReach "out-of-reach" "its copy would lie above all data, beyond the 128 MiB that a branch reaches; allocate the largest arrays at run time",
    Excluded "excluded" "left out by an option",
    NoGain "no-gain" "its copy is predicted to be no faster",
    EarlierLayout "earlier-layout" "a broader profile has already laid it out",
    SizeLimit "size-limit" "its copy gains too little for its size, within the limit on growth",
    Rejected "rejected" "the checker refused its copy",
}

impl PinReason {
    /// Whether the function could have moved. It is understood as well as any other, so its calls may go to copies.
    pub fn is_choice(self) -> bool {
        matches!(self, Self::Excluded | Self::NoGain | Self::EarlierLayout | Self::SizeLimit)
    }
}

impl From<afterlink_arch::Unencodable> for PinReason {
    fn from(_: afterlink_arch::Unencodable) -> Self {
        Self::Unencodable
    }
}
