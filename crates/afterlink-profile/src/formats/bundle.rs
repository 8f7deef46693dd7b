//! Profiles of several binaries in one file: magic, version, a 32-bit count, and then each stored profile behind
//! its 64-bit size.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use afterlink_analysis::Program;

use crate::formats::codec::Decoder;
use crate::formats::stored;
use crate::{Error, Fitted, Profile, Recording, live};

const MAGIC: [u8; 8] = *b"AFTLMANY";
const VERSION: u32 = 1;

/// The sums of profiles, one for each binary of which something ran.
#[derive(Clone, Debug, Default)]
pub struct Bundle(BTreeMap<u128, Profile>);

impl Bundle {
    /// Whether a file that starts with `head` is a bundle. Eight bytes are enough to tell.
    pub fn starts(head: &[u8]) -> bool {
        head.starts_with(&MAGIC)
    }

    /// Whether a file that starts with `head` is a bundle, a stored profile or a live file.
    pub fn takes(head: &[u8]) -> bool {
        [MAGIC, stored::MAGIC, live::MAGIC].iter().any(|magic| head.starts_with(magic))
    }

    /// Adds the counts of a bundle, a stored profile or a live file.
    pub fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        let read = || {
            let (file, mut bytes) = (File::open(path)?, Vec::new());
            (&file).take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes != MAGIC {
                return Ok(None);
            }
            stored::check_size(file.metadata()?.len())?;
            file.take(stored::MAX_SIZE).read_to_end(&mut bytes)?;
            parse(&bytes[MAGIC.len()..]).map(Some)
        };
        let members = match read().map_err(|error: Error| error.in_file(path))? {
            Some(members) => members,
            None => vec![Profile::read(path)?],
        };
        for profile in members.into_iter().filter(|profile| !profile.is_empty()) {
            let empty =
                || Profile { binary: profile.binary, processor: profile.processor, ..Profile::default() };
            self.0.entry(profile.binary).or_insert_with(empty).merge(profile)?;
        }
        Ok(())
    }

    /// Whether nothing ran.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes it. That of one binary becomes a plain stored profile.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let members: Vec<Vec<u8>> = self.0.values().map(Profile::to_bytes).collect();
        if let [only] = &members[..] {
            return out.write_all(only);
        }
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes(), &(members.len() as u32).to_le_bytes()].concat())?;
        members
            .iter()
            .try_for_each(|it| out.write_all(&(it.len() as u64).to_le_bytes()).and(out.write_all(it)))
    }

    /// Drops the profiles for other processors than that of `program`, and fails if they were all.
    pub fn keep_processor_of(&mut self, program: &Program) -> Result<(), Error> {
        let first = self.0.values().next().map_or(Ok(()), |it| it.check_processor(program.binary));
        self.0.retain(|_, profile| profile.check_processor(program.binary).is_ok());
        if self.0.is_empty() { first } else { Ok(()) }
    }

    /// The profile of `program`. If there is none, the one of another build that matches it best.
    pub fn fit(mut self, program: &Program) -> Fitted {
        let fit = |profile| Recording::Shaped(profile).fit(program);
        if let Some(own) = self.0.remove(&program.binary.identity()) {
            return fit(own);
        }
        let best = self.0.into_values().map(fit).max_by(|a, b| a.matched.total_cmp(&b.matched));
        best.unwrap_or_else(|| fit(Profile::default()))
    }
}

/// The members that follow the magic. Each has a checksum of its own.
fn parse(bytes: &[u8]) -> Result<Vec<Profile>, Error> {
    let mut input = Decoder(bytes);
    input.version(VERSION)?;
    let mut members = Vec::new();
    for _ in 0..u32::from_le_bytes(input.array()?) {
        let size = u64::from_le_bytes(input.array()?);
        members.push(stored::parse(input.0.split_off(..size as usize).ok_or(Error::TRUNCATED)?)?);
    }
    input.finish()?;
    Ok(members)
}
