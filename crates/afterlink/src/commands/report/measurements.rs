//! Keeping the raw records of profiles, which matching turns into counts, so that a page can show both.

use afterlink_elf::Binary;
use afterlink_profile::{Profile, Recording};
use afterlink_report::Measurements;
use afterlink_sample::Events;

use crate::pipeline::load_profiles::Contents;

/// The sum of what the files seen so far hold.
#[derive(Default)]
pub(super) enum RawRecords {
    #[default]
    Nothing,
    /// From afterlink's own formats. Profiles of several builds or binaries have no sum.
    Counts(Option<Profile>),
    Events(Events),
    /// The files are of both kinds, or have the addresses of other code.
    Unusable,
}

impl RawRecords {
    /// Adds a file that was recorded on `profiled`. Events are of use only if that has the code of `binary`.
    pub fn add(&mut self, contents: Contents<'_>, profiled: &Binary, binary: &Binary) {
        let added = match contents {
            Contents::Bundle => Self::Counts(None),
            Contents::Recording(Recording::Shaped(profile)) => Self::Counts(Some(profile.clone())),
            _ if !std::ptr::eq(profiled, binary) && profiled.identity() != binary.identity() => {
                Self::Unusable
            }
            Contents::Recording(text) => text.events(profiled).map_or(Self::Unusable, Self::Events),
            Contents::PerfData(events) => Self::Events(events.clone()),
        };
        *self = match (std::mem::take(self), added) {
            (Self::Nothing, added) => added,
            (Self::Counts(Some(mut sum)), Self::Counts(Some(profile))) => {
                Self::Counts(sum.merge(profile).is_ok().then_some(sum))
            }
            (Self::Counts(_), Self::Counts(_)) => Self::Counts(None),
            (Self::Events(mut sum), Self::Events(events)) => {
                sum.merge(events);
                Self::Events(sum)
            }
            _ => Self::Unusable,
        };
    }

    /// What can be held against `profile`, which was made from the same files.
    pub fn measurements(self, profile: &Profile) -> Measurements {
        match self {
            Self::Counts(_) if !profile.is_estimate => Measurements::Counters,
            Self::Counts(Some(sum)) if !sum.is_estimate => Measurements::Earlier(sum),
            Self::Events(events) => Measurements::Events(events),
            _ => Measurements::Unavailable,
        }
    }
}
