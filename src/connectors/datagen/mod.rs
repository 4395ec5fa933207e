//! The connector `datagen`, which makes up rows of random values and sequences.

mod generator;

use std::ops::Range;
use std::sync::Arc;

use self::generator::Generator;
use super::generated::{Generate, Generated, seed};
use super::{Connector, TableSpec};
use crate::error::Result;
use crate::formats::Options;
use crate::types::{Column, DataType};

struct Datagen(Vec<(DataType, Generator)>);

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    let mut columns = Vec::new();
    for field in spec.physical {
        let key = format!("fields.{}", field.name);
        columns.push((
            field.ty.clone(),
            Generator::configure(options, &key, &field.ty, field.nullable, spec.zone)?,
        ));
    }
    let sequences = columns.iter().filter_map(|(_, generator)| generator.rows());
    let rows = sequences.chain(options.number("number-of-rows", 0, u64::MAX)?).min();
    let rows_per_second = options.number("rows-per-second", 1, u64::MAX)?.unwrap_or(10_000);
    let name = format!("table `{}`", spec.name);
    Ok(Box::new(Generated { name, generator: Arc::new(Datagen(columns)), rows, rows_per_second }))
}

impl Generate for Datagen {
    fn column(&self, index: usize, rows: Range<u64>, now: i64) -> Result<Column> {
        let (ty, generator) = &self.0[index];
        let value =
            |row| generator.value(row, now, &mut fastrand::Rng::with_seed(seed(index, row)));
        Ok(Column::from_values(ty, rows.map(value)))
    }

    fn bytes(&self, index: usize) -> u64 {
        self.0[index].1.bytes()
    }
}
