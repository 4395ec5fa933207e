//! The current time, and the current watermark.

use crate::error::{Error, Result};
use crate::expr::{Expr, Function, Op, Site};
use crate::types::DataType;

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["CURRENT_TIMESTAMP", "NOW", "CURRENT_ROW_TIMESTAMP"],
        syntax: "CURRENT_TIMESTAMP, NOW(), CURRENT_ROW_TIMESTAMP()",
        about: "The time at which the row is processed, as a TIMESTAMP_LTZ(3).",
        examples: &[("NOW() > TIMESTAMP '2020-01-01 00:00:00'", "TRUE")],
        bind: |site| now_as(site, DataType::TimestampLtz(3)),
    },
    Function {
        names: &["LOCALTIMESTAMP"],
        syntax: "LOCALTIMESTAMP",
        about: "The same time on the wall clock of the session's time zone.",
        examples: &[("TYPEOF(LOCALTIMESTAMP)", "TIMESTAMP(3) NOT NULL")],
        bind: |site| now_as(site, DataType::Timestamp(3)),
    },
    Function {
        names: &["CURRENT_DATE"],
        syntax: "CURRENT_DATE",
        about: "The date in the session's time zone.",
        examples: &[("CURRENT_DATE > DATE '2020-01-01'", "TRUE")],
        bind: |site| now_as(site, DataType::Date),
    },
    Function {
        names: &["CURRENT_TIME", "LOCALTIME"],
        syntax: "CURRENT_TIME, LOCALTIME",
        about: "The time of day in the session's time zone.",
        examples: &[("TYPEOF(LOCALTIME)", "TIME(0) NOT NULL")],
        bind: |site| now_as(site, DataType::Time(0)),
    },
    Function {
        names: &["PROCTIME"],
        syntax: "PROCTIME()",
        about: "The processing time as a time attribute, for windows, ordering and joins.",
        examples: &[("PROCTIME() IS NULL", "FALSE")],
        bind: |site| site.takes(&[]).map(|_| now(true)),
    },
    Function {
        names: &["CURRENT_WATERMARK"],
        syntax: "CURRENT_WATERMARK(time_attribute)",
        about: "The watermark that the rows before this one made, or NULL if they made none. A \
                row is late if its time is at or before it.",
        examples: &[],
        bind: watermark,
    },
];

pub(super) fn now(attribute: bool) -> Expr {
    Expr::leaf(Op::Now { attribute }, DataType::TimestampLtz(3), false)
}

fn now_as(site: Site, ty: DataType) -> Result<Expr> {
    let site = site.takes(&[])?;
    now(false).cast(&ty, &site.context.zone, site.span)
}

fn watermark(site: Site) -> Result<Expr> {
    match &site.args[..] {
        [time] if matches!(time.ty, DataType::Timestamp(0..=3) | DataType::TimestampLtz(0..=3)) => {
            Ok(Expr { op: Op::Watermark, ty: site.ty(0), args: site.args, nullable: true })
        }
        _ => Err(Error::sql("CURRENT_WATERMARK needs a time attribute with a watermark")
            .help("give it the column that the table names in WATERMARK FOR")),
    }
}
