//! Files that list functions in the order in which to place them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use afterlink::{Error, RewriteOptions, bolt};

use super::options::BoltOptions;
use super::{Failure, Tool};
use crate::output::text;

/// The addresses of the `functions` that the file at `path` names. A bare name also stands for the local symbols.
pub fn read(tool: Tool, path: &Path, functions: &[(String, u64)]) -> Result<Vec<u64>, Failure> {
    let list = fs::read(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    let list = String::from_utf8_lossy(&list);
    let addresses: BTreeMap<&str, u64> =
        functions.iter().map(|(name, address)| (name.as_str(), *address)).collect();
    let (mut order, mut missing) = (Vec::new(), 0);
    for name in list.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|name| !name.is_empty()) {
        let locals = (1..).map_while(|number| addresses.get(format!("{name}/{number}").as_str()));
        let known = order.len();
        order.extend(addresses.get(name).into_iter().chain(locals));
        missing += usize::from(order.len() == known);
    }
    if missing > 0 {
        tool.say(&format!("warning: the binary lacks {missing} of the functions in {}", text::path(path)));
    }
    Ok(order)
}

/// Writes the files of `-generate-function-order` and `-generate-link-sections`, if they are asked for.
pub fn write(request: &BoltOptions, options: &RewriteOptions) -> Result<(), Failure> {
    if request.generated_order.is_none() && request.generated_sections.is_none() {
        return Ok(());
    }
    let names = bolt::function_order(&request.sources, options)?;
    let symbols = names.iter().map(|name| name.split('/').next().unwrap_or_default());
    for (path, prefix) in [(&request.generated_order, ""), (&request.generated_sections, ".text.")] {
        if let Some(path) = path {
            bolt::write_lines(
                path,
                &request.sources,
                symbols.clone().map(|symbol| format!("{prefix}{symbol}")),
            )?;
        }
    }
    Ok(())
}
