//! The connector `nexmark`, which makes up the people, auctions and bids of an online auction.
//!
//! [`events`] says what happens when, [`attributes`] makes each column, and [`texts`] has the text
//! that the columns point into. A table picks the attributes that it wants by name.

mod attributes;
mod events;
mod texts;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use self::attributes::{ATTRIBUTES, Attribute, Cut};
use self::events::{Events, Kind};
use super::generated::{Generate, Generated};
use super::{Connector, Source, TableSpec};
use crate::error::{Error, Result};
use crate::formats::Options;
use crate::types::{Column, Data, DataType, Field};

/// Latency is measured on these events, so up to 10,000 a second come one by one.
const TICK: Duration = Duration::from_micros(100);

pub(super) fn configure(_: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Events::configure(options)?))
}

impl Connector for Events {
    fn source(self: Box<Self>, spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        let columns = spec.physical.iter().map(|field| Ok((field.ty.clone(), content(field)?)));
        let table = Generated {
            name: format!("table `{}`", spec.name),
            rows: self.count,
            rows_per_second: self.pace,
            generator: Arc::new(Table { columns: columns.collect::<Result<_>>()?, events: *self }),
        };
        Box::new(table).source(spec)
    }
}

struct Table {
    events: Events,
    columns: Vec<(DataType, Content)>,
}

enum Content {
    One(&'static Attribute),
    Row(Kind, Vec<(DataType, &'static Attribute)>),
}

fn content(column: &Field) -> Result<Content> {
    let name = &column.name;
    let content = match (Kind::ALL.into_iter().find(|kind| kind.name() == name), &column.ty) {
        (Some(kind), DataType::Row(fields)) => {
            let find = |field: &Field| {
                Ok((field.ty.clone(), attribute(&format!("{name}.{}", field.name), &field.ty)?))
            };
            Content::Row(kind, fields.iter().map(find).collect::<Result<_>>()?)
        }
        (Some(_), ty) => return Err(Error::sql(format!("`{name}` must be a ROW, not {ty}"))),
        (None, ty) => Content::One(attribute(name, ty)?),
    };
    if !column.nullable && !matches!(content, Content::One(Attribute { kind: None, .. })) {
        return Err(Error::sql(format!("`{name}` is NULL in the events of other types"))
            .help("leave out NOT NULL"));
    }
    Ok(content)
}

fn attribute(name: &str, ty: &DataType) -> Result<&'static Attribute> {
    let Some(found) = ATTRIBUTES.iter().find(|attribute| attribute.name == name) else {
        let known = ATTRIBUTES.iter().map(|it| it.name).chain(Kind::ALL.map(Kind::name));
        return Err(Error::sql(format!("Nexmark's events have no `{name}`")).suggest(name, known));
    };
    match (&found.ty, ty) {
        (wanted, _) if wanted == ty || wanted.is_text() && ty.is_text() => Ok(found),
        (DataType::Timestamp(_), DataType::TimestampLtz(3)) => Ok(found),
        (wanted, _) => Err(Error::sql(format!("`{name}` must be {wanted}, not {ty}"))),
    }
}

impl Generate for Table {
    fn tick(&self) -> Duration {
        TICK
    }

    fn column(&self, index: usize, rows: Range<u64>, _: i64) -> Result<Column> {
        let cut = |kind| Cut::new(&self.events, rows.clone(), kind);
        let make = |attribute: &Attribute, ty: &DataType, cut: &Cut| Column {
            ty: ty.clone(),
            data: (attribute.make)(cut),
        };
        Ok(match &self.columns[index] {
            (ty, Content::One(attribute)) => make(attribute, ty, &cut(attribute.kind)),
            (ty, Content::Row(kind, fields)) => {
                let cut = cut(Some(*kind));
                let fields = fields.iter().map(|(ty, attribute)| make(attribute, ty, &cut));
                Column { ty: ty.clone(), data: Data::Row(fields.collect(), cut.valid.clone()) }
            }
        })
    }

    /// Text is shared, so a value is at most a view.
    fn bytes(&self, index: usize) -> u64 {
        match &self.columns[index].1 {
            Content::One(_) => 16,
            Content::Row(_, fields) => 16 * fields.len() as u64,
        }
    }

    fn start(&self) {
        self.events.start();
    }
}
