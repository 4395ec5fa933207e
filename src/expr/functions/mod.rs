//! The built-in scalar functions and operators, a family to a file.
//!
//! A function is one [`Function`] in its family's list. Its `bind` checks the arguments with a
//! method from [`signature`], and then gives a closure to one from [`kernels`]. An argument that
//! must be compiled, such as a pattern, goes through [`prepared`].

mod arithmetic;
mod collections;
mod comparison;
mod conditional;
mod kernels;
mod math;
mod prepared;
mod rounding;
mod signature;
mod text;
mod time;

use super::Function;

/// Each family under its heading in the manual.
pub(crate) static FAMILIES: &[(&str, &[Function])] = &[
    ("Comparison and logic", comparison::FUNCTIONS),
    ("Conditions and types", conditional::FUNCTIONS),
    ("Arithmetic", arithmetic::FUNCTIONS),
    ("Signs and rounding", rounding::FUNCTIONS),
    ("Mathematics", math::FUNCTIONS),
    ("Building text", text::building::FUNCTIONS),
    ("SQL patterns", text::like::FUNCTIONS),
    ("The current time", time::clock::FUNCTIONS),
    ("Fields of a time", time::fields::FUNCTIONS),
    ("Arithmetic on times", time::shift::FUNCTIONS),
    ("Converting times", time::texts::FUNCTIONS),
    ("Collections and rows", collections::values::FUNCTIONS),
];
