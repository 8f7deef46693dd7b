//! What a caller hears while a command runs.

use std::fmt;

/// The work that is about to start, as told to a progress callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Finding the input's functions and references.
    Scanning,
    /// Running a command to see where its time goes. It may use the terminal until the next stage.
    Surveying,
    /// Building the copy that counts.
    Instrumenting,
    /// Running the training command, which may use the terminal until the next stage.
    Training,
    /// Sampling a command, which may use the terminal until the next stage, or a process.
    Recording,
    /// Reading and merging profiles.
    ReadingProfile,
    /// Building the optimized file.
    Optimizing,
    /// Building the file with its blocks in random order.
    Shuffling,
    /// Comparing a rewritten file with its input.
    Checking,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Scanning => "Scanning",
            Self::Surveying => "Running the command to find its files",
            Self::Instrumenting => "Instrumenting",
            Self::Training => "Training",
            Self::Recording => "Recording",
            Self::ReadingProfile => "Reading the profile",
            Self::Optimizing => "Optimizing",
            Self::Shuffling => "Shuffling",
            Self::Checking => "Checking",
        })
    }
}
