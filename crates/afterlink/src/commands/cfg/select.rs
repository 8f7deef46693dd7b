//! Finding a function by whatever name a person knows it.

use rayon::prelude::*;

use super::Error;
use crate::demangle::{demangle, demangle_path};

/// The value of `0x1f40`.
pub(super) fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?, 16).ok()
}

/// The functions whose symbols fit `wanted` best, in order. Each symbol comes with its function.
pub(super) fn by_name<F: Copy + Ord + Send>(wanted: &str, symbols: Vec<(&[u8], F)>) -> Result<Vec<F>, Error> {
    let bare = wanted.strip_prefix('@').map_or(wanted, |name| name.trim_matches('"'));
    let exact = symbols.iter().filter(|(symbol, _)| [wanted, bare].iter().any(|it| it.as_bytes() == *symbol));
    let mut found: Vec<F> = exact.map(|&(_, function)| function).collect();
    if found.is_empty() {
        let rate = |(symbol, function)| Some((fit(bare, str::from_utf8(symbol).ok()?)?, function));
        let fits: Vec<(Fit, F)> = symbols.into_par_iter().filter_map(rate).collect();
        let best = fits.iter().map(|&(fit, _)| fit).min();
        found.extend(fits.iter().filter(|&&(fit, _)| Some(fit) == best).map(|&(_, function)| function));
    }
    found.sort_unstable();
    found.dedup();
    if found.is_empty() { Err(Error::NoSuchFunction(wanted.into())) } else { Ok(found) }
}

/// How a name that is not the symbol itself can fit, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// `shape::area(int)` or `shape::area`
    Qualified,
    /// `area`
    Unqualified,
    /// `parse` for the compiler's clone `parse.constprop.0`
    Clone,
}

fn fit(wanted: &str, symbol: &str) -> Option<Fit> {
    let Some(path) = demangle_path(symbol) else {
        return symbol.strip_prefix(wanted)?.starts_with('.').then_some(Fit::Clone);
    };
    let generic = without_arguments(&path);
    let has_types = wanted.contains('(');
    if path == wanted || generic == wanted || has_types && demangle(symbol)? == wanted {
        return Some(Fit::Qualified);
    }
    let ends_so = |path: &str| path.strip_suffix(wanted).is_some_and(|scope| scope.ends_with("::"));
    (ends_so(&path) || ends_so(&generic)).then_some(Fit::Unqualified)
}

/// `path` without template and generic arguments, and with Rust's `<Type>::method` as `Type::method`.
fn without_arguments(path: &str) -> String {
    let (mut kept, mut depth) = (String::new(), 0u32);
    for character in path.strip_prefix('<').unwrap_or(path).chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(character),
            _ => {}
        }
    }
    kept.trim_end_matches("::").into()
}

#[cfg(test)]
mod tests {
    use super::by_name;

    #[test]
    fn the_best_fit_wins() {
        let symbols = [
            "_ZN5shape4areaEi",
            "_ZN5shape4areaEd",
            "_Z4areav",
            "_Z3maxIiET_S0_S0_",
            "parse.constprop.0",
            "_ZN4core3fmt5write17h0123456789abcdefE",
        ];
        let found = |name| by_name(name, symbols.iter().map(|it| it.as_bytes()).zip(0..).collect()).ok();
        for (name, expected) in [
            ("@_ZN5shape4areaEd", &[1][..]),
            ("shape::area(int)", &[0]),
            ("shape::area", &[0, 1]),
            ("area", &[2]),
            ("max", &[3]),
            ("max<int>", &[3]),
            ("parse", &[4]),
            ("fmt::write", &[5]),
        ] {
            assert_eq!(found(name).as_deref(), Some(expected), "{name}");
        }
        assert_eq!(found("rite"), None);
    }
}
