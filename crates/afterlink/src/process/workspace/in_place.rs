//! Where a namespace cannot serve: the copies take the originals' places for everybody, while the command runs.

use super::StandIn;
use super::keeper::tell;
use crate::Error;
use crate::error::deploy;
use crate::fs::atomic_file::Privileges;
use crate::fs::input::Input;
use crate::fs::temporary::Temporary;
use crate::tuned::shelter::{Settled, Shelter};

/// Runs `work` with each copy in its original's place. A fatal signal puts the originals back too, as it removes
/// the workspace's `directory`.
pub(super) fn during<T>(
    directory: &Temporary,
    copies: &[&StandIn],
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    let shelters: Vec<Shelter> = copies.iter().map(|copy| Shelter::beside(&copy.real)).collect();
    for shelter in &shelters {
        if !matches!(shelter.settle()?, Settled::Empty) {
            return Err(deploy::Error::Orphaned(shelter.kept()).into());
        }
    }
    let at_removal = shelters.clone();
    directory.rescue_with(move || {
        for shelter in at_removal {
            if let Err(error) = shelter.restore() {
                tell(
                    &shelter.path,
                    format!("{error}; `afterlink uninstall` with this path puts the original back"),
                );
            }
        }
        true
    });
    for (copy, shelter) in copies.iter().zip(&shelters) {
        let (original, replacement) = (Input::open_any(&copy.real)?, Input::open_any(&copy.path)?);
        if **original.bytes() == **replacement.bytes() {
            continue;
        }
        let (receipt, _) =
            shelter.stage(&original, replacement.bytes(), directory.path(), Privileges::Drop)?;
        directory.fill(|| shelter.swap(&receipt))?;
    }
    let result = work();
    for shelter in &shelters {
        if let Settled::Orphaned = directory.fill(|| shelter.restore())? {
            let kept = shelter.kept();
            tell(
                &shelter.path,
                format!("the command moved or removed the copy; the original is at {}", kept.display()),
            );
        }
    }
    Ok(result)
}
