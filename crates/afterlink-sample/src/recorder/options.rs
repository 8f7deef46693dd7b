//! What the user may ask of the recorder.

use std::fmt;
use std::str::FromStr;

const SURVEY_FREQUENCY: u32 = 1999;

/// How control flow is observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The processor's record of its last branches.
    Branches,
    /// An interpreter follows the program forward from each timer sample.
    Traces,
    /// Only the program counter of each timer sample.
    Samples,
}

impl Method {
    const ALL: [Self; 3] = [Self::Branches, Self::Traces, Self::Samples];

    fn name(self) -> &'static str {
        match self {
            Self::Branches => "branches",
            Self::Traces => "traces",
            Self::Samples => "samples",
        }
    }

    /// Samples for each second that a thread runs. Primes do not fall into step with periodic work.
    pub(super) fn default_frequency(self) -> u32 {
        match self {
            Self::Branches | Self::Samples => 4999,
            Self::Traces => 53,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Method {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|method| method.name() == name);
        found.ok_or_else(|| format!("no such method; choose from {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Settings of a [`Sampler`](crate::Sampler).
#[derive(Clone, Debug)]
pub struct RecordOptions {
    /// `None` takes hardware branch records where they exist, and elsewhere traces on x86-64, or plain samples.
    pub method: Option<Method>,
    /// Samples for each second that a thread runs; `None` suits the method.
    pub frequency: Option<u32>,
    /// The time spent on traces, as a share of the program's own: above 0, and at most 1.
    pub overhead: f64,
}

impl RecordOptions {
    /// Settings that only find where the time goes.
    pub fn survey() -> Self {
        let frequency = SURVEY_FREQUENCY.min(super::refusal::max_frequency());
        Self { method: Some(Method::Samples), frequency: Some(frequency), ..Self::default() }
    }
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self { method: None, frequency: None, overhead: 0.035 }
    }
}
