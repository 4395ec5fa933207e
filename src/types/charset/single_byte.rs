//! The charsets that have one byte for each character.

use std::ops::RangeInclusive;

use encoding_rs::*;

const CONTROLS: RangeInclusive<u8> = 0x80..=0x9F;

pub(super) fn byte_of(upper: &[Option<char>; 128], c: char) -> Option<u8> {
    if c.is_ascii() {
        return Some(c as u8);
    }
    upper.iter().position(|known| *known == Some(c)).map(|place| 0x80 + place as u8)
}

/// The characters above ASCII, if the name is that of a charset with one byte for each character.
pub(super) fn upper_half(name: &str) -> Option<[Option<char>; 128]> {
    // ISO's charsets have control characters from 0x80 to 0x9F, where Windows has letters and signs.
    let iso = |encoding| {
        table(|byte| match CONTROLS.contains(&byte) {
            true => Some(char::from(byte)),
            false => letter(encoding, byte),
        })
    };
    let vendors = |encoding| table(|byte| letter(encoding, byte));
    let except = |encoding, changes: &[(u8, Option<char>)]| {
        table(|byte| match changes.iter().find(|(changed, _)| *changed == byte) {
            Some((_, c)) => *c,
            None => letter(encoding, byte),
        })
    };
    Some(match name.strip_prefix("iso").unwrap_or(name) {
        "usascii" | "ascii" | "646us" | "us" => [None; 128],
        "88591" | "latin1" | "l1" | "cp819" | "ibm819" => iso(WINDOWS_1252),
        "88592" | "latin2" | "l2" => iso(ISO_8859_2),
        "88593" | "latin3" | "l3" => iso(ISO_8859_3),
        "88594" | "latin4" | "l4" => iso(ISO_8859_4),
        "88595" | "cyrillic" => iso(ISO_8859_5),
        "88596" | "arabic" => iso(ISO_8859_6),
        "88597" | "greek" => iso(ISO_8859_7),
        "88598" | "hebrew" => iso(ISO_8859_8),
        "88599" | "latin5" | "l5" => iso(WINDOWS_1254),
        "885911" => iso(WINDOWS_874),
        "885913" => iso(ISO_8859_13),
        "885915" | "latin9" | "latin0" | "l9" => iso(ISO_8859_15),
        "885916" | "latin10" | "l10" => iso(ISO_8859_16),
        "tis620" => {
            table(|byte| if CONTROLS.contains(&byte) { None } else { letter(WINDOWS_874, byte) })
        }
        "windows874" | "ms874" => vendors(WINDOWS_874),
        "windows1250" | "cp1250" => vendors(WINDOWS_1250),
        "windows1251" | "cp1251" => vendors(WINDOWS_1251),
        "windows1252" | "cp1252" => vendors(WINDOWS_1252),
        "windows1253" | "cp1253" => vendors(WINDOWS_1253),
        "windows1254" | "cp1254" => vendors(WINDOWS_1254),
        "windows1255" | "cp1255" => except(WINDOWS_1255, &[(0xCA, None)]),
        "windows1256" | "cp1256" => vendors(WINDOWS_1256),
        "windows1257" | "cp1257" => vendors(WINDOWS_1257),
        "windows1258" | "cp1258" => vendors(WINDOWS_1258),
        "ibm866" | "cp866" => vendors(IBM866),
        "koi8r" | "koi8" => vendors(KOI8_R),
        "koi8u" => except(KOI8_U, &[(0xAE, Some('╝')), (0xBE, Some('╬'))]),
        "macroman" => vendors(MACINTOSH),
        "macukraine" => except(X_MAC_CYRILLIC, &[(0xFF, Some('¤'))]),
        "maccyrillic" => {
            except(X_MAC_CYRILLIC, &[(0xA2, Some('¢')), (0xB6, Some('∂')), (0xFF, Some('¤'))])
        }
        _ => return None,
    })
}

fn table(character: impl Fn(u8) -> Option<char>) -> [Option<char>; 128] {
    std::array::from_fn(|place| character(0x80 + place as u8))
}

/// The web fills the gaps of a vendor's charset with control characters, and Java leaves them empty.
fn letter(encoding: &'static Encoding, byte: u8) -> Option<char> {
    let bytes = [byte];
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes)?;
    text.chars().next().filter(|c| !c.is_control())
}
