//! Refusing what another user has put at the live file's path. `live::is_planted` has the same rule.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::Parameters;
use crate::errno::Errno;
use crate::sys::{self, PATH_MAX, Status};

/// Whether the entry at `path`, which exists, is a stranger's link, or a stranger's file where ours is private.
///
/// The sticky bit of a public directory keeps strangers from replacing an entry that has passed.
pub fn is_planted(parameters: &Parameters, path: *const u8) -> Result<bool, Errno> {
    let entry = Status::of_entry(path)?;
    if parameters.file_mode & sys::WRITABLE_BY_ALL != 0 && !entry.is_symbolic_link() {
        return Ok(false);
    }
    let directory = Status::of_entry(directory_of(parameters, path))?;
    let is_trusted =
        entry.owner == 0 || entry.owner == directory.owner || entry.owner == sys::effective_user()?;
    Ok(directory.is_writable_by_all() && (!is_trusted || entry.links > 1))
}

/// `path` up to and with its last slash, which makes the kernel follow a link there. It is empty for a bare name.
fn directory_of(parameters: &Parameters, path: *const u8) -> *const u8 {
    let buffer = &parameters.state().directory;
    // SAFETY: the kernel has accepted the path, so it ends in a zero byte, and we read no further.
    let byte = |index: usize| unsafe { *path.add(index) };
    let last_slash =
        (0..PATH_MAX).take_while(|&index| byte(index) != 0).filter(|&index| byte(index) == b'/').last();
    for (index, slot) in buffer.iter().enumerate().take(last_slash.map_or(0, |slash| slash + 1)) {
        slot.store(byte(index), Relaxed);
    }
    buffer.as_ptr().cast()
}
