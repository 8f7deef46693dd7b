//! Tests of the recorder and of the perf.data reader. They need `cc` and `perf`, and leave to sample.

mod perf;
mod recorder;
mod service;
mod subject;
mod writer;
