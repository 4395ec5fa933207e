//! URLs and IPv4 addresses, as text. Nothing here opens a connection.

use std::fmt::Write;
use std::net::Ipv4Addr;

use super::encoding::unhex;
use super::signature::Param::*;
use crate::expr::Function;
use crate::types::DataType;

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["PARSE_URL"],
        syntax: "PARSE_URL(url, part [, key])",
        about: "A part of a URL, as it is written: PROTOCOL, AUTHORITY, USERINFO, HOST, PATH, \
                QUERY, FILE (the path and the query) or REF. With QUERY, a key picks its value. \
                NULL if there is no such part.",
        examples: &[
            ("PARSE_URL('https://kim@shop.example:8443/a?q=hat#top', 'HOST')", "shop.example"),
            ("PARSE_URL('https://shop.example/a?q=hat&lang=sv', 'QUERY', 'lang')", "sv"),
        ],
        bind: |site| {
            site.takes_optional(&[Text, Text], &[Text])?.slices(DataType::STRING, |a| {
                let part = url_part(a.str(0), a.str(1));
                if a.len() == 2 {
                    return Ok(part);
                }
                let mut pairs = match part {
                    Some(query) if a.str(1) == "QUERY" => query.split('&'),
                    _ => return Ok(None),
                };
                Ok(pairs.find_map(|pair| pair.strip_prefix(a.str(2))?.strip_prefix('=')))
            })
        },
    },
    Function {
        names: &["URL_ENCODE"],
        syntax: "URL_ENCODE(text)",
        about: "The text as an HTML form sends it.",
        examples: &[("URL_ENCODE('café & tea')", "caf%C3%A9+%26+tea")],
        bind: |site| {
            site.takes(&[Text])?.writes(DataType::STRING, |a, out| {
                for byte in a.str(0).bytes() {
                    match byte {
                        b' ' => out.push('+'),
                        _ if byte.is_ascii_alphanumeric() || b".-*_".contains(&byte) => {
                            out.push(byte.into())
                        }
                        _ => _ = write!(out, "%{byte:02X}"),
                    }
                }
            })
        },
    },
    Function {
        names: &["URL_DECODE"],
        syntax: "URL_DECODE(text)",
        about: "The inverse of URL_ENCODE. NULL if a `%` lacks its two digits.",
        examples: &[("URL_DECODE('a%2Bb+c')", "a+b c")],
        bind: |site| {
            site.takes(&[Text])?.writes(DataType::STRING, |a, out| {
                let (mut encoded, mut bytes) = (a.str(0).bytes(), Vec::new());
                while let Some(byte) = encoded.next() {
                    bytes.push(match byte {
                        b'+' => b' ',
                        b'%' => unhex(encoded.next()?, encoded.next()?)?,
                        _ => byte,
                    });
                }
                out.push_str(&String::from_utf8_lossy(&bytes));
                Some(())
            })
        },
    },
    Function {
        names: &["INET_ATON"],
        syntax: "INET_ATON(address)",
        about: "An IPv4 address as a BIGINT, or NULL. In a short form such as `10.1`, zeros go \
                before the last part.",
        examples: &[("INET_ATON('192.0.2.1')", "3221225985")],
        bind: |site| {
            site.takes(&[Text])?.computes(DataType::BigInt, |a| {
                let (mut number, mut parts) = (0, a.str(0).split('.').zip(0..).peekable());
                while let Some((part, index)) = parts.next() {
                    if index >= 4 || part.starts_with('+') {
                        return None;
                    }
                    let byte: u8 = part.parse().ok()?;
                    number |=
                        i64::from(byte) << if parts.peek().is_some() { 24 - 8 * index } else { 0 };
                }
                Some(number)
            })
        },
    },
    Function {
        names: &["INET_NTOA"],
        syntax: "INET_NTOA(n)",
        about: "A number from 0 to 4294967295 as an IPv4 address, or NULL.",
        examples: &[("INET_NTOA(3221225985)", "192.0.2.1")],
        bind: |site| {
            site.takes(&[Integer])?.writes(DataType::STRING, |a, out| {
                write!(out, "{}", Ipv4Addr::from_bits(a.int(0).try_into().ok()?)).ok()
            })
        },
    },
];

/// The text before the first `separator`, and that after it if there is one.
fn cut(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Splits as Java's `URL` does, which neither decodes nor normalises, as the `url` crate would.
fn url_part<'a>(url: &'a str, part: &str) -> Option<&'a str> {
    let (scheme, rest) = url.trim().split_once(':')?;
    let known = ["http", "https", "ftp", "file", "mailto", "jar"]
        .into_iter()
        .find(|x| x.eq_ignore_ascii_case(scheme));
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let scheme = known.or((is_scheme && rest.starts_with("//")).then_some(scheme))?;
    let (rest, fragment) = cut(rest, '#');
    let (authority, file) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            (Some(authority), file)
        }
        None => (None, rest),
    };
    let (user, address) = match cut(authority.unwrap_or(""), '@') {
        (user, Some(address)) => (Some(user), address),
        (address, None) => (None, address),
    };
    // The colons of an IPv6 address are inside brackets.
    let port = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let (host, port) = port.unwrap_or((address, ""));
    port.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
    match part {
        "PROTOCOL" => Some(scheme),
        "AUTHORITY" => authority,
        "USERINFO" => user,
        "HOST" => Some(host),
        "PATH" => Some(cut(file, '?').0),
        "QUERY" => cut(file, '?').1,
        "FILE" => Some(file),
        "REF" => fragment,
        _ => None,
    }
}
