//! The user's files: training loses none, outputs keep their attributes, and other users can harm neither.

mod attributes;
mod beside;
mod inputs;
mod live;
#[expect(dead_code, reason = "each test program uses a part of it")]
#[path = "../support/mod.rs"]
mod support;
