//! Answers about the input that all threads share.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

/// Answers by the address and the depth of a search.
#[derive(Default)]
pub struct Memo<T>(Mutex<FxHashMap<(u64, u8), T>>);

impl<T: Copy> Memo<T> {
    /// `find` may ask for other answers.
    pub fn get(&self, key: (u64, u8), find: impl FnOnce() -> T) -> T {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&answer) = known().get(&key) {
            return answer;
        }
        let answer = find();
        known().insert(key, answer);
        answer
    }
}
