//! Takes the rows of a table over into the one that ALTER TABLE has made of it.

use super::{PIECE_ROWS, Packed, StoredTable};
use crate::error::{Error, Result};
use crate::types::{Batch, Column, Field, Value, Zone, cast};

impl StoredTable {
    /// `origins` has, for each of its columns, the column of `old` that fills it. It fails where a row or a value would
    /// be lost. Nobody may write either table meanwhile.
    pub fn copy_from(
        &self,
        old: &StoredTable,
        origins: &[Option<usize>],
        zone: &Zone,
    ) -> Result<()> {
        let types: Vec<_> = old.layout.fields.iter().map(|field| field.ty.clone()).collect();
        let mut copied = 0;
        old.for_each_piece(|rows| {
            let rows = Batch::unpack(&types, rows.iter().map(|row| &row[..]));
            let mut columns = Vec::new();
            for (field, origin) in self.layout.fields.iter().zip(origins) {
                let column = match origin {
                    Some(origin) => convert(&rows.columns[*origin], field, zone)?,
                    None => Column::repeat(&field.ty, &Value::Null, rows.len),
                };
                if !field.nullable && column.values().any(|value| value.is_null()) {
                    let name = &field.name;
                    return Err(Error::data(format!(
                        "column `{name}` is NOT NULL, but a row has no value for it"
                    )));
                }
                columns.push(column);
            }
            copied += rows.len as u64;
            self.commit(&[Batch::new(columns, rows.len)], None)
        })?;
        if self.layout.key.is_some() && self.state().file.keys() != Some(copied) {
            return Err(Error::data("several rows have the same PRIMARY KEY"));
        }
        Ok(())
    }

    /// For a table that clients write, all of whose rows are in its file.
    fn for_each_piece(&self, mut take: impl FnMut(&[Packed]) -> Result<()>) -> Result<()> {
        if self.layout.is_updating {
            let mut scan = self.scan(Vec::new())?;
            loop {
                let (rows, has_more) = scan.take(PIECE_ROWS)?;
                take(&rows)?;
                if !has_more {
                    return Ok(());
                }
            }
        }
        let (file, mut rows) = (std::sync::Arc::clone(&self.state().file), Vec::new());
        for number in 0..file.header.end {
            let entry =
                file.entry(number)?.ok_or_else(|| Error::data("a part of its log is missing"))?;
            rows.extend(entry.changes.iter().map(|change| change.row.clone()));
            if rows.len() >= PIECE_ROWS {
                take(&std::mem::take(&mut rows))?;
            }
        }
        take(&rows)
    }
}

fn convert(column: &Column, field: &Field, zone: &Zone) -> Result<Column> {
    let (from, to) = (&column.ty, &field.ty);
    if from == to {
        return Ok(column.clone());
    }
    let mut values = Vec::new();
    for value in column.values() {
        let is_castable = cast::exists(from, to) && cast::exists(to, from);
        let new = if is_castable { cast::cast(&value, from, to, zone).ok() } else { None };
        match new {
            Some(new) if cast::cast(&new, to, from, zone).is_ok_and(|back| back == value) => {
                values.push(new)
            }
            _ => {
                let name = &field.name;
                return Err(Error::data(format!(
                    "column `{name}` has a value that would change as {to}"
                )));
            }
        }
    }
    Ok(Column::from_values(to, values))
}
