//! Cancel requests. One comes over a connection of its own, with a key in place of the password.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::control::lock;

/// Both halves are random, which makes 63 bits to guess.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub process: i32,
    pub secret: i32,
}

/// The flag of each session, by its key.
#[derive(Default)]
pub struct CancelKeys(Mutex<HashMap<Key, Arc<AtomicBool>>>);

/// A session's entry among the [`CancelKeys`], until it is dropped.
pub struct Cancellation<'a> {
    keys: &'a CancelKeys,
    pub key: Key,
    pub is_requested: Arc<AtomicBool>,
}

impl CancelKeys {
    pub fn register(&self) -> io::Result<Cancellation<'_>> {
        // Clients expect the id of a process to be positive.
        let key =
            Key { process: (getrandom::u32()? >> 1) as i32, secret: getrandom::u32()? as i32 };
        let is_requested = Arc::default();
        lock(&self.0).insert(key, Arc::clone(&is_requested));
        Ok(Cancellation { keys: self, key, is_requested })
    }

    /// The sender is not told whether its key was right.
    pub fn cancel(&self, key: Key) {
        if let Some(is_requested) = lock(&self.0).get(&key) {
            is_requested.store(true, Relaxed);
        }
    }
}

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        lock(&self.keys.0).remove(&self.key);
    }
}
