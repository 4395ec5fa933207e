//! Other encodings to UTF-8, a piece at a time.

use super::Options;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Charset {
    Utf8,
    Utf16Le,
    Utf16Be,
    Latin1,
    Windows1252,
}

const MARKS: [(&[u8], Charset); 3] = [
    (b"\xEF\xBB\xBF", Charset::Utf8),
    (b"\xFF\xFE", Charset::Utf16Le),
    (b"\xFE\xFF", Charset::Utf16Be),
];

/// How files begin that are often mistaken for text.
const SIGNATURES: [(&[u8], &str, &str); 6] = [
    (b"\x1F\x8B", "compressed with gzip", "a file is unpacked if its name ends with .gz"),
    (b"\x28\xB5\x2F\xFD", "compressed with zstd", "a file is unpacked if its name ends with .zst"),
    (b"\xFD7zXZ", "compressed with xz", "unpack it first; the connector 'stdin' reads from a pipe"),
    (b"PK\x03\x04", "a zip archive or an Excel workbook", "unpack it, or save it as CSV"),
    (b"PAR1\x15", "a Parquet file", "set 'format' = 'parquet'"),
    (b"Obj\x01", "an Avro file", "set 'format' = 'avro'"),
];

/// What Windows-1252 has from 0x80 to 0x9F, where it differs from Latin-1.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// Stands for what is malformed. UTF-8 never has it, so the format reports it in its place.
const MALFORMED: u8 = 0xFF;

impl Charset {
    pub(super) fn configure(options: &mut Options, format: &str) -> Result<Charset> {
        let names = [
            ("UTF-8", Charset::Utf8),
            ("UTF-16LE", Charset::Utf16Le),
            ("UTF-16BE", Charset::Utf16Be),
            ("ISO-8859-1", Charset::Latin1),
            ("windows-1252", Charset::Windows1252),
        ];
        Ok(options.choice(&format!("{format}.charset"), &names)?.unwrap_or(Charset::Utf8))
    }

    /// The encoding of an input that starts with `head`, and the length of its mark. None if it
    /// takes more bytes to tell.
    pub(super) fn detect(self, head: &[u8], ended: bool) -> Result<Option<(Charset, usize)>> {
        for (mark, charset) in MARKS {
            if head.starts_with(mark) {
                return Ok(Some((charset, mark.len())));
            } else if mark.starts_with(head) && !ended {
                return Ok(None);
            }
        }
        if let Some((_, what, cure)) = SIGNATURES.iter().find(|it| head.starts_with(it.0)) {
            return Err(Error::data(format!("the input is not text, but {what}")).help(*cure));
        }
        let name = match (self, head) {
            (Charset::Utf8, [1..=255, 0, 1..=255, 0, ..]) => "UTF-16LE",
            (Charset::Utf8, [0, 1..=255, 0, 1..=255, ..]) => "UTF-16BE",
            _ => return Ok(Some((self, 0))),
        };
        Err(Error::data("the input is not UTF-8; it looks like UTF-16 without a byte-order mark")
            .help(format!("set 'csv.charset' or 'json.charset' to '{name}'")))
    }

    /// Moves the whole characters of `raw` to `out`, and at the end of the input all of it.
    pub(super) fn convert(self, raw: &mut Vec<u8>, ended: bool, out: &mut Vec<u8>) {
        let mut push = |c: Option<char>| match c {
            Some(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            None => out.push(MALFORMED),
        };
        let unit = match self {
            Charset::Utf8 => return out.append(raw),
            Charset::Utf16Le => u16::from_le_bytes,
            Charset::Utf16Be => u16::from_be_bytes,
            Charset::Latin1 | Charset::Windows1252 => {
                return raw.drain(..).for_each(|byte| match byte {
                    0x80..0xA0 if self == Charset::Windows1252 => {
                        push(WINDOWS_1252.chars().nth(usize::from(byte - 0x80)));
                    }
                    _ => push(Some(byte.into())),
                });
            }
        };
        let mut pairs = raw.as_chunks().0;
        if let Some((last, before)) = pairs.split_last()
            && (0xD800..0xDC00).contains(&unit(*last))
        {
            pairs = before;
        }
        char::decode_utf16(pairs.iter().map(|pair| unit(*pair))).for_each(|c| push(c.ok()));
        raw.drain(..pairs.len() * 2);
        if ended && !std::mem::take(raw).is_empty() {
            push(None);
        }
    }
}
