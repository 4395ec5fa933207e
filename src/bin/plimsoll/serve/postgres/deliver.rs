//! Sends rows to the client: as a result, from a cursor, or as the lines of a COPY.

use std::time::{Duration, Instant};

use bytes::BufMut;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::CommandComplete;
use plimsoll::Cell;

use super::command::CopyFormat;
use super::connection::Connection;
use super::fault::{Fault, Result, code, without_nul};
use super::rows::{Next, Rows};
use super::values::{Field, Formats, PgType, binary, modifier, text};

/// How often a statement that waits looks whether it is cancelled, or its client has gone.
pub const POLL: Duration = Duration::from_millis(50);

/// The most changes of one FETCH ALL, which on a busy stream would otherwise never end.
const LARGEST_FETCH_OF_CHANGES: u64 = 10_000;

#[derive(Clone, Copy)]
enum Encoding<'a> {
    DataRows(&'a Formats),
    Copy(CopyFormat),
}

struct Sent {
    count: u64,
    has_ended: bool,
}

impl Connection<'_> {
    pub fn complete(&mut self, tag: String) -> Result<()> {
        self.wire.send(&CommandComplete::new(tag))
    }

    pub fn send_description(&mut self, fields: &[Field], formats: &Formats) -> Result<()> {
        column_count(fields)?;
        formats.check(fields.len())?;
        let mut descriptions = Vec::with_capacity(fields.len());
        for (index, field) in fields.iter().enumerate() {
            let ty = PgType::of(&field.ty);
            let mut description = FieldDescription::default();
            description.name = without_nul(&field.name);
            description.type_id = ty.oid;
            description.type_size = ty.size;
            description.type_modifier = modifier(&field.ty);
            description.format_code = formats.is_binary(index).into();
            descriptions.push(description);
        }
        self.wire.send(&RowDescription::new(descriptions))
    }

    /// Sends all rows, or up to `limit` and the word that more may follow.
    pub fn send_result(
        &mut self,
        rows: &mut Rows,
        formats: &Formats,
        limit: Option<u64>,
    ) -> Result<()> {
        formats.check(rows.fields.len())?;
        let sent = self.send_rows(rows, Encoding::DataRows(formats), limit)?;
        if sent.has_ended {
            self.complete(format!("SELECT {}", sent.count))
        } else {
            self.wire.send(&PortalSuspended::new())
        }
    }

    /// An error closes the cursor, since the client may have dropped the rows before it.
    pub fn fetch(&mut self, cursor: &str, count: Option<u64>, formats: &Formats) -> Result<()> {
        let mut portal = self.take_portal(cursor)?;
        let rows = self.rows_of(&mut portal)?;
        formats.check(rows.fields.len())?;
        let limit =
            if rows.is_changelog { count.or(Some(LARGEST_FETCH_OF_CHANGES)) } else { count };
        let sent = self.send_rows(rows, Encoding::DataRows(formats), limit)?;
        self.portals.insert(cursor.to_owned(), portal);
        self.complete(format!("FETCH {}", sent.count))
    }

    /// Gives the number of rows.
    pub fn send_copy(&mut self, rows: &mut Rows, format: CopyFormat) -> Result<u64> {
        let all_text = vec![0; rows.fields.len()];
        self.wire.send(&CopyOutResponse::new(0, column_count(&rows.fields)?, all_text))?;
        if format.has_header {
            let names: Vec<_> = rows.fields.iter().map(|field| Some(field.name.clone())).collect();
            self.wire.send(&copy_line(&names, format))?;
        }
        let sent = self.send_rows(rows, Encoding::Copy(format), None)?;
        self.wire.send(&CopyDone::new())?;
        Ok(sent.count)
    }

    /// With a limit, a changelog waits for its first row only, and then gives what is ready.
    fn send_rows(
        &mut self,
        rows: &mut Rows,
        encoding: Encoding,
        limit: Option<u64>,
    ) -> Result<Sent> {
        let (mut count, mut patience, mut checked_at) = (0, POLL, Instant::now());
        let mut message = DataRow::default();
        message.field_count = column_count(&rows.fields)?;
        while limit != Some(count) {
            self.check_cancellation()?;
            match rows.next(patience)? {
                Next::Row(cells) => {
                    match encoding {
                        Encoding::DataRows(formats) => {
                            self.send_row(&cells, &rows.fields, formats, &mut message)?;
                        }
                        Encoding::Copy(format) => self.send_line(&cells, &rows.fields, format)?,
                    }
                    count += 1;
                    if rows.is_changelog {
                        patience = Duration::ZERO;
                    }
                    continue;
                }
                Next::End => return Ok(Sent { count, has_ended: true }),
                Next::Notice(notice) => self.wire.send(&notice)?,
                Next::Progress => {}
                Next::Silence if rows.is_changelog && limit.is_some() && count > 0 => break,
                Next::Silence => {
                    self.wire.flush()?;
                    patience = POLL;
                }
            }
            if checked_at.elapsed() >= POLL {
                self.wire.flush()?;
                self.wire.check_client()?;
                checked_at = Instant::now();
            }
        }
        Ok(Sent { count, has_ended: false })
    }

    /// `message` is reused from row to row.
    fn send_row(
        &mut self,
        cells: &[Cell],
        fields: &[Field],
        formats: &Formats,
        message: &mut DataRow,
    ) -> Result<()> {
        let out = &mut message.data;
        out.clear();
        for (index, (cell, field)) in cells.iter().zip(fields).enumerate() {
            if formats.is_binary(index) || *cell == Cell::Null {
                binary::write(cell, &field.ty, &self.settings.zone, out)?;
            } else {
                let text = text::show(cell, &field.ty, &self.settings.zone)?;
                out.put_i32(text.len() as i32);
                out.put_slice(text.as_bytes());
            }
        }
        self.wire.send(message)
    }

    fn send_line(&mut self, cells: &[Cell], fields: &[Field], format: CopyFormat) -> Result<()> {
        let mut values = Vec::with_capacity(cells.len());
        for (cell, field) in cells.iter().zip(fields) {
            values.push(match cell {
                Cell::Null => None,
                _ => Some(text::show(cell, &field.ty, &self.settings.zone)?.into_owned()),
            });
        }
        self.wire.send(&copy_line(&values, format))
    }
}

fn column_count(fields: &[Field]) -> Result<i16> {
    let too_many = |_| Fault::new(code::LIMIT_EXCEEDED, "a result has at most 32767 columns");
    i16::try_from(fields.len()).map_err(too_many)
}

fn copy_line(values: &[Option<String>], format: CopyFormat) -> CopyData {
    let mut line = String::new();
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            line.push(if format.is_csv { ',' } else { '\t' });
        }
        match value {
            None if format.is_csv => {}
            None => line.push_str("\\N"),
            Some(value) if format.is_csv => write_csv(value, &mut line),
            Some(value) => write_escaped(value, &mut line),
        }
    }
    line.push('\n');
    CopyData::new(line.into())
}

fn write_csv(value: &str, line: &mut String) {
    // Unquoted, an empty text would be NULL, and `\.` the end of the data.
    if value.is_empty() || value == "\\." || value.contains([',', '"', '\n', '\r']) {
        line.push_str(&format!("\"{}\"", value.replace('"', "\"\"")));
    } else {
        line.push_str(value);
    }
}

fn write_escaped(value: &str, line: &mut String) {
    for character in value.chars() {
        match character {
            '\\' => line.push_str("\\\\"),
            '\t' => line.push_str("\\t"),
            '\n' => line.push_str("\\n"),
            '\r' => line.push_str("\\r"),
            _ => line.push(character),
        }
    }
}
