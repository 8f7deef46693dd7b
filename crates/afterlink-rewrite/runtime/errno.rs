//! The kernel's error numbers.

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u64);

impl Errno {
    pub const INTR: Errno = Errno(4);
    pub const AGAIN: Errno = Errno(11);
    pub const ACCES: Errno = Errno(13);
    pub const EXIST: Errno = Errno(17);
    pub const FBIG: Errno = Errno(27);
    pub const NOSPC: Errno = Errno(28);
    pub const PIPE: Errno = Errno(32);
    pub const OPNOTSUPP: Errno = Errno(95);
}
