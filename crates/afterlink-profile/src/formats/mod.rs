//! The files that profiles are kept in.
//!
//! afterlink's own are [`stored`], [`live`] and [`bundle`]. BOLT's are [`fdata`], [`yaml`] and [`aggregated`]. A
//! [`Recording`] is the contents of a file in any of them.

mod aggregated;
mod bundle;
mod codec;
mod fdata;
pub mod live;
mod overshadowed;
mod recording;
mod stored;
mod symbols;
mod text;
mod yaml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use aggregated::Aggregated;
pub use bundle::Bundle;
pub use fdata::Fdata;
pub use overshadowed::Overshadowed;
pub use recording::Recording;
pub use yaml::Yaml;

use crate::{Error, Profile};

impl Profile {
    /// Reads a stored profile or a live file. Programs may be counting into the latter meanwhile.
    pub fn read(path: &Path) -> Result<Profile, Error> {
        let read = || {
            let file = File::open(path)?;
            let mut bytes = Vec::new();
            (&file).take(stored::MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == live::MAGIC {
                return live::read(&live::Source::file(&file)?);
            }
            if bytes == stored::MAGIC {
                stored::check_size(file.metadata()?.len())?;
                // A pipe has no size to check in advance.
                (&file).take(stored::MAX_SIZE).read_to_end(&mut bytes)?;
            }
            stored::parse(&bytes)
        };
        read().map_err(|error| error.in_file(path))
    }

    /// Parses the contents of a stored profile or a live file. Every block index of the result is in range.
    pub fn parse(bytes: &[u8]) -> Result<Profile, Error> {
        if bytes.starts_with(&live::MAGIC) {
            live::read(&live::Source::Bytes(bytes))
        } else {
            stored::parse(bytes)
        }
    }
}
