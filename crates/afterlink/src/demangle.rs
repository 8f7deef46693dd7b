//! Symbols as people write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// The readable form of a C++ or Rust symbol, or `None` for any other name.
///
/// ```
/// assert_eq!(afterlink::demangle("_ZN5shape4areaEi").unwrap(), "shape::area(int)");
/// ```
pub fn demangle(symbol: &str) -> Option<String> {
    demangle_with(symbol, DemangleOptions::new())
}

/// Like [`demangle`], without the types of parameters and result.
pub(crate) fn demangle_path(symbol: &str) -> Option<String> {
    demangle_with(symbol, DemangleOptions::new().no_params().no_return_type())
}

fn demangle_with(symbol: &str, options: DemangleOptions) -> Option<String> {
    // Rust comes first, since its older scheme also parses as C++.
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{rust:#}"));
    }
    // Without the prefix, a C function named `f` would parse as the type `float`.
    symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()?.demangle_with_options(&options).ok())?
}
