//! Showing one command, and nobody else, copies at the originals' paths.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags, open, statvfs};
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change, mount_remount};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Only an error number gets from a child to `spawn`. This bit marks ours apart from those of `exec`.
const REFUSED: i32 = 1 << 16;

/// Makes `command` start in a mount namespace of its own, with each copy bound, read-only, over its original.
pub(crate) fn bind_privately<'a>(
    command: &mut Command,
    copies_and_originals: impl Iterator<Item = (&'a Path, &'a Path)>,
) -> io::Result<()> {
    let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let mounts = copies_and_originals.map(|(copy, original)| Ok((text(copy)?, text(original)?)));
    let binding = Binding {
        mounts: mounts.collect::<io::Result<_>>()?,
        user_map: format!("{0} {0} 1", geteuid().as_raw()),
        group_map: format!("{0} {0} 1", getegid().as_raw()),
    };
    let enter =
        move || binding.enter().map_err(|errno| io::Error::from_raw_os_error(errno.raw_os_error() | REFUSED));
    // SAFETY: `enter` only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Whether a command can have a mount namespace of its own.
pub(crate) fn is_allowed() -> bool {
    // No directory can be executed, so this fails either before that attempt or in it.
    let mut command = Command::new("/");
    let failure = bind_privately(&mut command, std::iter::empty()).and_then(|()| command.status()).err();
    failure.as_ref().and_then(refusal).is_none()
}

/// The reason why the namespace was refused, if that is why a command did not start.
pub(crate) fn refusal(error: &io::Error) -> Option<io::Error> {
    let number = error.raw_os_error().filter(|number| number & REFUSED != 0)?;
    Some(io::Error::from_raw_os_error(number & !REFUSED))
}

/// All that the child needs, prepared before the fork.
struct Binding {
    /// Each copy, and the original that it covers.
    mounts: Vec<(CString, CString)>,
    user_map: String,
    group_map: String,
}

impl Binding {
    fn enter(&self) -> rustix::io::Result<()> {
        // Root needs no user namespace, and is better off without: it could not change user in one.
        if unshare(UnshareFlags::NEWNS).is_err() {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &self.user_map)?;
            write(c"/proc/self/gid_map", &self.group_map)?;
        }
        // Without this, a shared mount would carry the binding back to the rest of the system.
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        for (copy, original) in &self.mounts {
            mount_bind(copy.as_c_str(), original.as_c_str())?;
            // What the command wrote there would never reach the original. A user namespace may drop no restriction.
            let restrictions = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            let kept =
                MountFlags::from_bits_retain(statvfs(copy.as_c_str())?.f_flag.bits() as _) & restrictions;
            mount_remount(original.as_c_str(), kept | MountFlags::BIND | MountFlags::RDONLY, c"")?;
        }
        Ok(())
    }
}

fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the danger lies in unsharing the file table between threads, and these are only namespaces.
    unsafe { unshare_unsafe(namespaces) }
}

fn write(path: &CStr, text: &str) -> rustix::io::Result<()> {
    let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
}
