//! Between a program's own serde types and SQL values. The crate's first page has the rules.

mod from_sql;
mod to_sql;

use std::fmt;

use serde::de::value::Error as PlainError;
use serde::de::{Expected, Unexpected};

pub(crate) use from_sql::{check_shape, from_row, from_value};
pub(crate) use to_sql::{to_row, to_value};

use crate::error::Error;

/// Why a value has no counterpart.
#[derive(Debug)]
pub(crate) enum Misfit {
    /// A NULL met a type that is no `Option`.
    Null(String),
    /// No value of its SQL type would fit.
    Shape(String),
    Other(String),
}

impl Misfit {
    fn within(self, column: &str) -> Misfit {
        match self {
            Misfit::Null(why) => Misfit::Null(format!("`{column}`: {why}")),
            Misfit::Shape(why) => Misfit::Shape(format!("`{column}`: {why}")),
            Misfit::Other(why) => Misfit::Other(format!("`{column}`: {why}")),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Misfit::Null(why) | Misfit::Shape(why) | Misfit::Other(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Misfit {}

impl serde::ser::Error for Misfit {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Misfit::Other(why.to_string())
    }
}

impl serde::de::Error for Misfit {
    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let why = PlainError::invalid_type(found, expected).to_string();
        // That is how a NULL comes to a field that serde has flattened.
        if found == Unexpected::Unit { Misfit::Null(why) } else { Misfit::Shape(why) }
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        Misfit::Shape(PlainError::invalid_length(length, expected).to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Misfit::Shape(PlainError::missing_field(field).to_string())
    }

    fn custom<T: fmt::Display>(why: T) -> Self {
        Misfit::Other(why.to_string())
    }
}

impl From<Misfit> for Error {
    fn from(misfit: Misfit) -> Error {
        Error::data(misfit.to_string())
    }
}
