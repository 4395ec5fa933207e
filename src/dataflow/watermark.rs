//! How far the event time of a relation is complete.

use crate::types::NO_WATERMARK;

/// The end of input, among watermarks that are kept as milliseconds.
pub(crate) const END: i64 = i64::MAX;

/// The variants are in the order in which a watermark goes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Watermark {
    /// No row has made one yet, or the rows have no event time.
    None,
    /// Rows up to this time, in milliseconds since 1970, are late from now on.
    At(i64),
    /// The input has ended.
    End,
}

impl Watermark {
    /// From the form in which a row's marks and a checkpoint hold it.
    pub fn from_millis(millis: i64) -> Watermark {
        match millis {
            NO_WATERMARK => Watermark::None,
            END => Watermark::End,
            time => Watermark::At(time),
        }
    }

    /// The latest time that it has reached, for comparing with the times of rows and timers.
    pub fn millis(self) -> i64 {
        match self {
            Watermark::None => NO_WATERMARK,
            Watermark::At(time) => time,
            Watermark::End => END,
        }
    }

    pub fn is_end(self) -> bool {
        self == Watermark::End
    }

    /// The watermark `delay` milliseconds earlier. The end of input is never held back.
    pub fn held_back(self, delay: i64) -> Watermark {
        match self {
            Watermark::At(time) => Watermark::from_millis(time.saturating_sub(delay).min(END - 1)),
            other => other,
        }
    }
}
