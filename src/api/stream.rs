//! A job for asynchronous code.

use std::sync::mpsc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::Stream;

use super::{Event, Job};
use crate::connectors::spawn;
use crate::error::Result;

/// How soon a job that has nothing to tell finds that its stream has been dropped.
const POLL: Duration = Duration::from_millis(100);

impl Job {
    /// Its [events](Self::next_event) as a `Stream`, for any executor. It ends after an error, or in place of
    /// [`Event::Finished`]. Dropping it stops the job. The job takes an event only when that is asked for, so
    /// [`Event::Checkpoint`] means what it always does.
    ///
    /// ```
    /// use futures_util::StreamExt;
    ///
    /// let mut events = plimsoll::Session::new().query("VALUES 1, 2")?.into_stream()?;
    /// futures_executor::block_on(async {
    ///     while let Some(event) = events.next().await {
    ///         println!("{:?}", event?); // Changes([+I[1], +I[2]])
    ///     }
    ///     Ok::<(), plimsoll::Error>(())
    /// })?;
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    pub fn into_stream(mut self) -> Result<impl Stream<Item = Result<Event>> + Send + Unpin> {
        let (asking, questions) = mpsc::channel::<oneshot::Sender<Result<Event>>>();
        spawn("stream", move || {
            for answer in questions {
                let mut event = Ok(Event::TimedOut);
                while matches!(event, Ok(Event::TimedOut)) && !answer.is_canceled() {
                    event = self.next_event(Some(POLL));
                }
                let has_failed = event.is_err();
                if matches!(event, Ok(Event::Finished)) || answer.send(event).is_err() || has_failed
                {
                    return;
                }
            }
        })?;
        Ok(Box::pin(futures_util::stream::unfold(asking, |asking| async move {
            let (answer, answered) = oneshot::channel();
            asking.send(answer).ok()?;
            Some((answered.await.ok()?, asking))
        })))
    }
}
