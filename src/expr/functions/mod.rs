//! The built-in scalar functions and operators, a family to a file.

use super::Function;

/// Each family under its heading in the manual.
pub(crate) static FAMILIES: &[(&str, &[Function])] = &[];
