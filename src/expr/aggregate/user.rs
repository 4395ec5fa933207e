//! The state of one of the program's own aggregates.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{BoxError, Result};
use crate::expr::user::{Accumulate, Accumulator, Bound};
use crate::types::{Blob, Value};

type Function = Bound<dyn Accumulate>;

pub(crate) enum UserState {
    /// Adding cannot fail, so a failure is kept, and is the value.
    Live(Result<Box<dyn Accumulator>>),
    /// As a checkpoint had it. Only its function can read it.
    Saved(Blob),
}

impl UserState {
    pub fn new(function: &Function) -> UserState {
        UserState::Live(function.run(|| function.body.start(None)))
    }

    fn read<T>(
        &self,
        function: &Function,
        read: impl FnOnce(&dyn Accumulator) -> Result<T, BoxError>,
    ) -> Result<T> {
        match self {
            Self::Live(Ok(accumulator)) => function.run(|| read(&**accumulator)),
            Self::Live(Err(error)) => Err(error.clone()),
            Self::Saved(bytes) => function.run(|| read(&*function.body.start(Some(&bytes.0))?)),
        }
    }

    fn change(
        &mut self,
        function: &Function,
        change: impl FnOnce(&mut dyn Accumulator) -> Result<()>,
    ) {
        if let Self::Saved(bytes) = self {
            *self = Self::Live(function.run(|| function.body.start(Some(&bytes.0))));
        }
        if let Self::Live(Ok(accumulator)) = self
            && let Err(error) = change(&mut **accumulator)
        {
            *self = Self::Live(Err(error));
        }
    }

    pub fn add(&mut self, function: &Function, input: &Value, weight: i64) {
        self.change(function, |own| function.run(|| own.add(input, weight, &function.types)));
    }

    pub fn merge(&mut self, function: &Function, other: &UserState) {
        self.change(function, |own| {
            other.read(function, |more| {
                own.merge(more);
                Ok(())
            })
        });
    }

    pub fn value(&self, function: &Function) -> Result<Value> {
        self.read(function, |accumulator| accumulator.value(&function.types))
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Live(accumulator) => accumulator.as_ref().ok()?.save().ok(),
            Self::Saved(bytes) => Some(bytes.0.clone()),
        }
    }
}

impl Clone for UserState {
    fn clone(&self) -> Self {
        match self {
            Self::Live(it) => {
                Self::Live(it.as_ref().map(|it| it.duplicate()).map_err(Clone::clone))
            }
            Self::Saved(bytes) => Self::Saved(bytes.clone()),
        }
    }
}

impl PartialEq for UserState {
    fn eq(&self, other: &Self) -> bool {
        self.bytes().is_some_and(|bytes| Some(bytes) == other.bytes())
    }
}

impl fmt::Debug for UserState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UserState")
    }
}

impl Serialize for UserState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.bytes().ok_or_else(|| serde::ser::Error::custom("it has failed"))?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for UserState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Blob::deserialize(deserializer).map(UserState::Saved)
    }
}
