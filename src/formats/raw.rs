//! The format `raw`: each message, or each line of a file, is the value of the one column.

use std::sync::Arc;

use arrow_buffer::Buffer;

use super::messages::rows_of;
use super::{Decoder, Encoded, Encoder, Format, Messages, Opening, Options, Projection, Rows};
use super::{Scanner, excerpt};
use crate::error::{Error, Result};
use crate::types::{Batch, Charset, DataType, Field, Value, Zone, cast};

#[derive(Clone)]
struct Raw {
    ty: DataType,
    little_endian: bool,
    charset: Charset,
    charset_name: String,
}

pub(super) fn configure(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    let [Field { ty, .. }] = fields else {
        let message = format!("the format 'raw' holds one column, not {}", fields.len());
        return Err(options.error("format", message).help("compute any others from it"));
    };
    if !ty.is_text() && !ty.is_binary() && width(ty).is_none() {
        return Err(options.error("format", format!("the format 'raw' cannot hold the type {ty}")));
    }
    let orders = [("big-endian", false), ("little-endian", true)];
    let charsets = "a charset such as 'UTF-8', 'UTF-16', 'ISO-8859-1' or 'GBK'";
    Ok(Arc::new(Raw {
        ty: ty.clone(),
        little_endian: options.choice("raw.endianness", &orders)?.unwrap_or(false),
        charset: options.parsed("raw.charset", charsets, Charset::named)?.unwrap_or(Charset::Utf8),
        charset_name: options.text("raw.charset").unwrap_or("UTF-8").to_owned(),
    }))
}

/// How many bytes a number or a boolean takes.
fn width(ty: &DataType) -> Option<usize> {
    match ty {
        DataType::Boolean => Some(1),
        DataType::Float => Some(4),
        DataType::Double => Some(8),
        _ => Some(ty.integer_bits()? as usize / 8),
    }
}

impl Raw {
    fn read(&self, bytes: &[u8]) -> Result<Value> {
        let wrong = |why: String| Error::data(format!("cannot read {}: {why}", excerpt(bytes)));
        let Some(width) = width(&self.ty) else {
            if self.ty.is_binary() {
                return Ok(Value::Bytes(bytes.into()));
            }
            let decoded = self.charset.decode(bytes);
            if decoded.is_lossy {
                let error = wrong(format!("it is not {}", self.charset_name));
                return Err(error.help("read it as BYTES, or name its charset in 'raw.charset'"));
            }
            return Ok(Value::text(decoded.text));
        };
        if bytes.len() != width {
            return Err(wrong(format!("{} takes {width} bytes, not {}", self.ty, bytes.len())));
        }
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.little_endian {
            bytes.iter().rfold(0, append)
        } else {
            bytes.iter().fold(0, append)
        };
        Ok(match self.ty {
            DataType::Boolean => Value::Bool(bits != 0),
            DataType::Float => Value::Float(f32::from_bits(bits as u32).into()),
            DataType::Double => Value::Float(f64::from_bits(bits)),
            _ => Value::Int(cast::wrap(bits as i64, width as u32 * 8)),
        })
    }
}

impl Format for Raw {
    fn open(&self, projection: &Arc<Projection>, _: &[u8], _: bool) -> Result<Option<Opening>> {
        if self.ty.is_text() && !self.charset.has_ascii_line_ends() {
            let message = format!("the format 'raw' cannot cut {} into lines", self.charset_name);
            return Err(Error::sql(message).help("the format 'csv' can, with 'csv.charset'"));
        }
        let decoder = Arc::new(Reader(self.clone(), Arc::clone(projection)));
        Ok(Some(Opening { skip: 0, scanner: Box::new(Lines), decoder }))
    }

    fn messages(&self, projection: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Ok(Box::new(Reader(self.clone(), Arc::clone(projection))))
    }

    fn encoder(&self, _: &[Field], _: &Zone) -> Result<Arc<dyn Encoder>> {
        Ok(Arc::new(self.clone()))
    }
}

struct Lines;

impl Scanner for Lines {
    fn last_border(&mut self, bytes: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', bytes).map(|at| at + 1)
    }

    fn length_of(&self, records: &[u8], count: usize) -> usize {
        memchr::memchr_iter(b'\n', records).nth(count - 1).map_or(records.len(), |at| at + 1)
    }
}

struct Reader(Raw, Arc<Projection>);

impl Messages for Reader {
    fn decode(&self, messages: &[&[u8]]) -> Rows {
        let row = |bytes: &&[u8]| self.1.columns.iter().map(|_| self.0.read(bytes)).collect();
        rows_of(&self.1, messages.iter().map(row))
    }
}

impl Decoder for Reader {
    fn locate(&self, records: &[u8]) -> Option<(std::ops::Range<usize>, usize)> {
        let line = records.split_inclusive(|&byte| byte == b'\n').next()?;
        Some((0..super::without_line_end(line).len(), line.len()))
    }

    fn decode(&self, records: Buffer, _: bool) -> Rows {
        let lines = records.strip_suffix(b"\n").unwrap_or(&records).split(|&byte| byte == b'\n');
        let lines: Vec<_> = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
        Messages::decode(self, &lines)
    }
}

impl Encoder for Raw {
    fn extension(&self) -> &'static str {
        "txt"
    }

    fn encode(&self, rows: &Batch, out: &mut Encoded) -> Result<()> {
        for value in rows.columns[0].values() {
            self.write(&value, &mut out.bytes)?;
            out.end_message();
        }
        Ok(())
    }
}

impl Raw {
    fn write(&self, value: &Value, out: &mut Vec<u8>) -> Result<()> {
        match (value, width(&self.ty)) {
            (Value::Text(text), _) => {
                if !text.chars().all(|c| self.charset.has(c)) {
                    let text = excerpt(text.as_bytes());
                    return Err(Error::data(format!("{text} is not {}", self.charset_name)));
                }
                out.extend(self.charset.encode(text));
            }
            (Value::Null, _) | (_, None) => out.extend_from_slice(value.bytes()),
            (_, Some(width)) => {
                let bits = match self.ty {
                    DataType::Boolean => value.is_true().into(),
                    DataType::Float => (value.float() as f32).to_bits().into(),
                    DataType::Double => value.float().to_bits(),
                    _ => value.int() as u64,
                };
                if self.little_endian {
                    out.extend_from_slice(&bits.to_le_bytes()[..width]);
                } else {
                    out.extend_from_slice(&bits.to_be_bytes()[8 - width..]);
                }
            }
        }
        Ok(())
    }
}
