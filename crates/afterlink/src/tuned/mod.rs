//! Tuned files that know where they belong, and the directory that holds them.
//!
//! ```text
//! DIR/afterlink.json                            the manifest
//! DIR/originals.sha256                          the originals, for `sha256sum --check`
//! DIR/rootfs/usr/lib/libfoo.so.1.4              a tuned file, at its original's path
//! DIR/profiles/usr/lib/libfoo.so.1.4.profile    its profile, from which a later build is tuned
//! DIR/libfoo.so.1.4, DIR/libfoo.so.1            a hard link to it and its soname, for LD_LIBRARY_PATH
//! ```

pub mod manifest;
mod settings;
pub mod shelter;
pub mod stamp;
pub mod state;
mod stored_path;
pub mod writer;
