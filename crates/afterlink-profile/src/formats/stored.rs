//! The stored format: magic, version, the binary's identity, the kind of counts, the functions,
//! and a checksum of all that.

use xxhash_rust::xxh3::xxh3_64;

use crate::error::check_limit;
use crate::formats::codec::{Decoder, Encoder, FUNCTIONS, version_for};
use crate::{Error, Profile};

pub(crate) const MAGIC: [u8; 8] = *b"AFTLPROF";

/// Decoding expands an item at most twenty-fold, so this keeps any file under 3 GB of memory.
pub(crate) const MAX_SIZE: u64 = 128 << 20;

pub(crate) fn check_size(size: u64) -> Result<(), Error> {
    check_limit(size, MAX_SIZE, "bytes")
}

impl Profile {
    /// Encodes the profile in the stored format.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut output = Encoder::default();
        output.bytes(&MAGIC);
        output.bytes(&version_for(self.processor).to_le_bytes());
        output.bytes(&self.binary.to_le_bytes());
        output.bytes(&[self.is_estimate.into()]);
        output.number(self.functions.len() as u64);
        let mut previous = 0;
        for function in &self.functions {
            output.function(function, previous);
            previous = function.address;
        }
        output.bytes(&xxh3_64(&output.0).to_le_bytes());
        output.0
    }
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Profile, Error> {
    let bytes = super::overshadowed::without_trailer(bytes);
    if bytes.is_empty() {
        return Err(Error::EmptyFile);
    }
    let mut input = Decoder(bytes.strip_prefix(&MAGIC).ok_or(Error::NotAProfile)?);
    let processor = input.processor()?;
    check_size(bytes.len() as u64)?;
    let (body, checksum) = input.0.split_last_chunk().ok_or(Error::TRUNCATED)?;
    if xxh3_64(&bytes[..bytes.len() - checksum.len()]) != u64::from_le_bytes(*checksum) {
        return Err(Error::Damaged("its checksum is wrong, so it is truncated or altered"));
    }

    let mut input = Decoder(body);
    let binary = u128::from_le_bytes(input.array()?);
    let [kind @ (0 | 1)] = input.array()? else {
        return Err(Error::Damaged("its kind of counts is unknown"));
    };
    let mut previous = None;
    let functions = input.list(&FUNCTIONS, |input| {
        let function = input.function(previous.unwrap_or(0))?;
        if previous.replace(function.address) >= Some(function.address) {
            return Err(Error::Damaged("its functions are out of order"));
        }
        Ok(function)
    })?;
    input.finish()?;
    Ok(Profile { binary, processor, is_estimate: kind == 1, functions })
}
