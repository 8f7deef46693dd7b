//! Forwards the methods of an instruction to its processor by a `match`, which unlike a virtual call can be inlined.

use std::fmt;

/// Evaluates `$value` with `$own` bound to the processor's own type of instruction.
macro_rules! on_form {
    ($form:expr, $own:ident => $value:expr) => {
        match $form {
            crate::Form::X86_64($own) => $value,
            crate::Form::AArch64($own) => $value,
        }
    };
}
pub(crate) use on_form;

/// Defines a trait, and implements all its methods for [`crate::Form`], so that none can be forgotten.
macro_rules! dispatched {
    (
        $(#[$doc:meta])*
        pub trait $name:ident: $parent:path {$(
            $(#[$attribute:meta])*
            fn $method:ident(&$this:ident $(, $argument:ident: $type:ty)* $(,)?) -> $result:ty $($body:block)? $(;)?
        )*}
    ) => {
        $(#[$doc])*
        pub trait $name: $parent {$(
            crate::dispatch::declared! {
                [$(#[$attribute])* fn $method(&$this $(, $argument: $type)*) -> $result] $($body)?
            }
        )*}

        impl $name for crate::Form {$(
            #[inline(always)]
            fn $method(&self $(, $argument: $type)*) -> $result {
                on_form!(self, own => own.$method($($argument),*))
            }
        )*}
    };
}
pub(crate) use dispatched;

/// A method of a trait, with its default if it has one.
macro_rules! declared {
    ([$($signature:tt)*]) => { $($signature)*; };
    ([$($signature:tt)*] $body:block) => { $($signature)* $body };
}
pub(crate) use declared;

impl fmt::Display for crate::Form {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        on_form!(self, own => own.fmt(out))
    }
}
