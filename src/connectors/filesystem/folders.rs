//! The `key=value` folders of a table that is PARTITIONED BY.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use foldhash::HashMap;

use crate::connectors::TableSpec;
use crate::error::{Error, Result};
use crate::formats::{self, Options};
use crate::types::{Batch, DataType, Field, Value, Zone, calendar, text};

pub(super) struct Folders {
    /// The partition columns from the outermost folder in, each with its index in the table.
    pub columns: Vec<(usize, Field)>,
    /// The value of a folder for NULL and the empty string.
    default_name: String,
    zone: Zone,
}

impl Folders {
    pub fn configure(spec: &TableSpec, options: &mut Options) -> Result<Folders> {
        let default_name =
            options.text("partition.default-name").unwrap_or("__DEFAULT_PARTITION__");
        let mut columns = Vec::new();
        for name in spec.partitioned_by {
            let refuse =
                |why| Err(Error::sql(format!("cannot partition by `{name}`: {why}")).at(spec.span));
            match spec.physical.iter().enumerate().find(|(_, field)| field.name == *name) {
                None => return refuse("it is not a physical column"),
                Some((_, field)) if !can_name_folder(&field.ty) => {
                    return refuse("its type cannot be the name of a folder");
                }
                Some((index, field)) => columns.push((index, field.clone())),
            }
        }
        Ok(Folders { columns, default_name: default_name.to_owned(), zone: spec.zone.clone() })
    }

    /// The value of a column for the file at `path`.
    pub fn value(&self, path: &Path, column: &str, ty: &DataType) -> Result<Value> {
        let mut folders =
            path.iter().rev().skip(1).filter_map(|name| name.to_str()?.split_once('='));
        let Some((_, value)) = folders.find(|(key, _)| unescape(key) == column) else {
            return Err(Error::data(format!("{} is in no folder `{column}=...`", path.display()))
                .help("each file must be in a folder for each column of PARTITIONED BY"));
        };
        let value = unescape(value);
        if value == self.default_name {
            return Ok(Value::Null);
        }
        formats::parse_scalar(&value, ty, &self.zone).ok_or_else(|| {
            formats::unreadable(column, value.as_bytes(), ty).context(path.display())
        })
    }

    /// The folders that rows go to, each with the numbers of its rows.
    pub fn group(&self, rows: &Batch) -> BTreeMap<String, Vec<u32>> {
        let keys = rows.pack_columns(&Vec::from_iter(self.columns.iter().map(|(at, _)| *at)));
        let mut by_key: HashMap<&[u8], Vec<u32>> = HashMap::default();
        for (key, row) in keys.iter().zip(0..) {
            by_key.entry(key).or_default().push(row);
        }
        let mut by_folder: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for of_key in by_key.into_values() {
            let mut folder = String::new();
            self.write(rows, of_key[0] as usize, &mut folder);
            // NULL and the empty string share a folder.
            let of_folder = by_folder.entry(folder).or_default();
            of_folder.extend(of_key);
            of_folder.sort_unstable();
        }
        by_folder
    }

    /// Appends the folders of a row, each with a slash after it. None of them can be `..`, since
    /// each has an `=`, and no value can add one, since its slashes are escaped.
    fn write(&self, rows: &Batch, row: usize, out: &mut String) {
        for (index, field) in &self.columns {
            // A folder that starts like this would be hidden from readers.
            let (first, rest) =
                field.name.split_at(usize::from(field.name.starts_with(['.', '_'])));
            first.bytes().for_each(|byte| _ = write!(out, "%{byte:02X}"));
            escape(rest, out);
            out.push('=');
            let value = self.show(&rows.columns[*index].value(row), &field.ty);
            escape(if value.is_empty() { &self.default_name } else { &value }, out);
            out.push('/');
        }
    }

    /// As Flink names folders.
    fn show(&self, value: &Value, ty: &DataType) -> String {
        match value {
            Value::Null => String::new(),
            Value::Bool(truth) => truth.to_string(),
            Value::Timestamp(nanos) => {
                let (mut out, (days, nanos)) = (String::new(), calendar::split(*nanos));
                text::write_date(days, &mut out);
                out.push('T');
                let digits = [0, 3, 6].into_iter().find(|n| nanos % 10_i64.pow(9 - n) == 0);
                text::write_time(nanos, digits.unwrap_or(9) as u8, &mut out);
                if nanos % 60_000_000_000 == 0 {
                    out.truncate(out.len() - ":00".len());
                }
                out + if matches!(ty, DataType::TimestampLtz(_)) { "Z" } else { "" }
            }
            _ => text::show(value, ty, &self.zone),
        }
    }
}

fn can_name_folder(ty: &DataType) -> bool {
    let others = matches!(ty, DataType::Boolean | DataType::Date | DataType::Time(_));
    ty.is_text() || ty.is_numeric() || ty.is_timestamp() || others
}

fn escape(text: &str, out: &mut String) {
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\[]^{}".contains(c) {
            let _ = write!(out, "%{:02X}", u32::from(c));
        } else {
            out.push(c);
        }
    }
}

pub(super) fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}
