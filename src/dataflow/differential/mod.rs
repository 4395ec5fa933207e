//! What runs on differential's own operators: recursion, and the baseline of `plimsoll.operators`.
//!
//! They are in the outer scope, whose time has no watermark, and work on our [chunks](super::arrangement).
//! Differential does the reasoning about time, and we supply what is done with a key's rows.

mod aggregate;
mod arrange;
mod join;
mod keeper;
mod recursion;
mod reduce;
mod summary;
mod top_n;

pub(super) use aggregate::aggregate;
pub(super) use keeper::Keeper;
pub(super) use recursion::recursion;
pub(super) use top_n::top_n;
