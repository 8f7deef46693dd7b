//! Addresses that know which file they belong to.
//!
//! A reader of one file needs only numbers. Where a rewrite has both files at hand, these types keep the two apart.

use std::fmt;
use std::ops::Add;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// How far `target` lies after this.
            pub fn distance_to(self, target: Self) -> i64 {
                target.0.wrapping_sub(self.0) as i64
            }

            /// The address that lies `distance` after this.
            pub fn shifted(self, distance: i64) -> Self {
                Self(self.0.wrapping_add_signed(distance))
            }
        }

        impl Add<u32> for $name {
            type Output = Self;

            fn add(self, offset: u32) -> Self {
                Self(self.0.wrapping_add(offset.into()))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{:#x}", self.0)
            }
        }
    };
}

address! {
    /// A link-time address in the file that is rewritten.
    InputAddress
}

address! {
    /// A link-time address in the file that a rewrite makes.
    OutputAddress
}

impl InputAddress {
    /// The same code or data in the output, where every old address stays valid.
    pub fn in_output(self) -> OutputAddress {
        OutputAddress(self.0)
    }
}
