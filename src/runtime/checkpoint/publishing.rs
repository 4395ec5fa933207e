//! The thread that syncs a checkpoint and makes it current, while the job goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use super::manifest::Manifest;
use super::store::{Segments, Store};
use crate::connectors::Prerequisite;
use crate::dataflow::Control;
use crate::error::{Error, Result};
use crate::runtime::guarded;
use crate::storage::Listener;

pub(super) struct Publishing {
    thread: Option<JoinHandle<Result<Segments>>>,
    /// It is set before the workers are woken, which is before the thread has ended.
    is_done: Arc<AtomicBool>,
}

impl Publishing {
    pub fn start(
        store: Arc<Store>,
        manifest: Manifest,
        synced: Segments,
        control: Arc<Control>,
        prerequisites: Vec<Prerequisite>,
    ) -> Result<Self> {
        let is_done = Arc::new(AtomicBool::new(false));
        let done = Arc::clone(&is_done);
        let listener = Listener::current();
        let publish = move || {
            Listener::enter(listener);
            let segments = guarded(|| {
                prerequisites.into_iter().try_for_each(|wait| wait())?;
                store.publish(&manifest, &synced)
            });
            done.store(true, SeqCst);
            control.wake();
            segments
        };
        let thread = std::thread::Builder::new().name("checkpoint".to_owned()).spawn(publish);
        let thread = thread.map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(Publishing { thread: Some(thread), is_done })
    }

    pub fn is_done(&self) -> bool {
        self.is_done.load(SeqCst)
    }

    /// Gives the checkpoint's segments.
    pub fn wait(mut self) -> Result<Segments> {
        let thread = self.thread.take().expect("a checkpoint is waited for once");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Publishing {
    /// A job that fails still gets this checkpoint. Its next run has the sinks publish it.
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
