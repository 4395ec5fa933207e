//! The state of one of the program's own aggregates.

use std::fmt;

use crate::error::{BoxError, Result};
use crate::expr::user::{Accumulate, Accumulator, Bound};
use crate::types::Value;

type Function = Bound<dyn Accumulate>;

/// Adding cannot fail, so a failure is kept, and is the value.
pub(crate) struct UserState(Result<Box<dyn Accumulator>>);

impl UserState {
    pub fn new(function: &Function) -> UserState {
        UserState(function.run(|| function.body.start(None)))
    }

    fn change(
        &mut self,
        function: &Function,
        change: impl FnOnce(&mut dyn Accumulator) -> Result<(), BoxError>,
    ) {
        if let Ok(accumulator) = &mut self.0
            && let Err(error) = function.run(|| change(&mut **accumulator))
        {
            self.0 = Err(error);
        }
    }

    pub fn add(&mut self, function: &Function, input: &Value, weight: i64) {
        self.change(function, |accumulator| accumulator.add(input, weight, &function.types));
    }

    pub fn merge(&mut self, function: &Function, other: &UserState) {
        self.change(function, |accumulator| {
            accumulator.merge(&**other.0.as_ref().map_err(Clone::clone)?);
            Ok(())
        });
    }

    pub fn value(&self, function: &Function) -> Result<Value> {
        let accumulator = self.0.as_ref().map_err(Clone::clone)?;
        function.run(|| accumulator.value(&function.types))
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        self.0.as_ref().ok()?.save().ok()
    }
}

impl Clone for UserState {
    fn clone(&self) -> Self {
        UserState(self.0.as_ref().map(|it| it.duplicate()).map_err(Clone::clone))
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
