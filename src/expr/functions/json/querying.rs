//! Testing JSON text, and taking values out of it.

use super::node::{Document, Kind, Node};
use super::path::{Failure, Path};
use crate::error::{Error, Result};
use crate::expr::functions::collections::list;
use crate::expr::functions::prepared::Prepared;
use crate::expr::functions::signature::Param::*;
use crate::expr::{Expr, Function, Site};
use crate::types::{DataType, Value, cast};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["IS JSON"],
        syntax: "text IS [NOT] JSON [VALUE | SCALAR | ARRAY | OBJECT]",
        about: "Whether the text is JSON, of that kind. FALSE for NULL.",
        examples: &[("'[1, 2]' IS JSON", "TRUE"), ("'[1, 2]' IS JSON OBJECT", "FALSE")],
        bind: |site| {
            let site = site.takes(&[Text, Text])?;
            let test = site.keyword::<fn(Node) -> bool>(
                1,
                &[
                    ("VALUE", |_| true),
                    ("SCALAR", |node| node.is_scalar()),
                    ("ARRAY", |node| node.kind() == Kind::Array),
                    ("OBJECT", |node| node.kind() == Kind::Object),
                ],
            )?;
            site.on_nullable_values(DataType::Boolean, move |args| {
                Document::parse(args[0].str()).is_some_and(|document| test(document.root()))
            })
        },
    },
    Function {
        names: &["JSON_EXISTS"],
        syntax: "JSON_EXISTS(json, path [TRUE | FALSE | UNKNOWN | ERROR ON ERROR])",
        about: "Whether the [path](sql.md#json-paths) leads to a value other than `null`. The JSON is a text or \
                a VARIANT, here and in the next two. Malformed JSON and a missing value are errors, which give FALSE \
                by default; with `lax` before the path they are only empty.",
        examples: &[
            (r#"JSON_EXISTS('{"a": [1]}', '$.a[0]')"#, "TRUE"),
            ("JSON_EXISTS('{}', 'strict $.a' UNKNOWN ON ERROR)", "NULL"),
        ],
        bind: |site| {
            let site = site.takes(&[Json, Text, Text])?;
            let choices = [
                ("FALSE", Some(Some(false))),
                ("TRUE", Some(Some(true))),
                ("UNKNOWN", Some(None)),
                ("ERROR", None),
            ];
            let (on_error, path) =
                (site.keyword(2, &choices)?, Prepared::new(&site, 1, Path::compile)?);
            site.computes(DataType::Boolean, move |a| {
                match search(&path, a.str(0), a.str(1), |_, _| Ok(()))? {
                    Found::Value(()) => Ok(Some(true)),
                    Found::Empty(_) => Ok(Some(false)),
                    Found::Error(cause) => on_error.ok_or_else(|| failure(a.str(1), cause)),
                }
            })
        },
    },
    Function {
        names: &["JSON_VALUE"],
        syntax: "JSON_VALUE(json, path [RETURNING type] [NULL | ERROR | DEFAULT value ON EMPTY] \
                [NULL | ERROR | DEFAULT value ON ERROR])",
        about: "The scalar that the path leads to, by default as a STRING. By default NULL if \
                there is none, or it does not convert.",
        examples: &[
            (r#"JSON_VALUE('{"user": {"name": "Zoë"}}', '$.user.name')"#, "Zoë"),
            (r#"JSON_VALUE('{"n": 41}', '$.n' RETURNING INTEGER) + 1"#, "42"),
            ("JSON_VALUE('{}', 'lax $.n' DEFAULT 'none' ON EMPTY)", "none"),
        ],
        bind: value,
    },
    Function {
        names: &["JSON_QUERY"],
        syntax: "JSON_QUERY(json, path [RETURNING STRING | ARRAY<STRING>] [WITHOUT | WITH \
                CONDITIONAL | WITH UNCONDITIONAL ARRAY WRAPPER] [NULL | ERROR | EMPTY ARRAY | \
                EMPTY OBJECT ON EMPTY] [the same ON ERROR])",
        about: "The object or array that the path leads to, written without spaces and with its \
                keys sorted. A wrapper puts the value in an array; a conditional one, unless it \
                is one.",
        examples: &[
            (r#"JSON_QUERY('{"a": {"y": 1, "x": 2}}', '$.a')"#, r#"{"x":2,"y":1}"#),
            (r#"JSON_QUERY('[{"p": 1}, {"p": 2}]', '$[*].p')"#, "[1,2]"),
            (r#"JSON_QUERY('{"a": 1}', '$.a' WITH CONDITIONAL ARRAY WRAPPER)"#, "[1]"),
        ],
        bind: query,
    },
    Function {
        names: &["JSON_UNQUOTE"],
        syntax: "JSON_UNQUOTE(text)",
        about: "The contents of a JSON string. Any other text stays as it is.",
        examples: &[(r#"JSON_UNQUOTE('"caf\u00e9"')"#, "café")],
        bind: |site| {
            site.takes(&[Text])?.writes(DataType::STRING, |a, out| {
                let text = a.str(0);
                let is_quoted = text.starts_with('"') && text.ends_with('"');
                match Document::parse(text) {
                    Some(string) if is_quoted => out.push_str(&string.root().text()),
                    _ => out.push_str(text),
                }
            })
        },
    },
];

/// Which clause a search ends in, with the cause if it found nothing.
enum Found<T> {
    Value(T),
    Empty(&'static str),
    Error(&'static str),
}

/// How the numbers that a path has given are written.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    /// Those of a document are written anew, as decimals.
    Decimals,
    /// Those that a function has computed have their final form.
    Doubles,
}

impl Numbers {
    /// The contents of a string, and any other value as JSON.
    fn text(self, node: Node) -> Value {
        if self == Numbers::Doubles { Value::text(node.0) } else { Value::text(node.text()) }
    }
}

/// Follows a path and reads the value there. `read` gives the cause if it is of the wrong kind.
fn search<T>(
    prepared: &Prepared<Path>,
    document: &str,
    path: &str,
    read: impl FnOnce(Node, Numbers) -> Result<T, &'static str>,
) -> Result<Found<T>> {
    prepared.with(path, |path| {
        let missing = if path.lax { Found::Empty } else { Found::Error };
        let Some(document) = Document::parse(document) else {
            return Ok(missing("the text is not JSON"));
        };
        let numbers = if path.gives_doubles() { Numbers::Doubles } else { Numbers::Decimals };
        Ok(match path.find(document.root()) {
            Ok(Some(json)) if json != "null" => {
                read(Node(&json), numbers).map_or_else(missing, Found::Value)
            }
            Ok(_) => missing("there is no value there"),
            Err(Failure::OnError(cause)) => Found::Error(cause),
            Err(Failure::NoElement) => Found::Error("the array has no such element"),
            Err(Failure::Limit(error)) => return Err(error),
        })
    })?
}

fn failure(path: &str, cause: &str) -> Error {
    Error::data(format!("the JSON path `{path}` fails: {cause}"))
}

fn value(site: Site) -> Result<Expr> {
    let mut site = site.takes(&[Json, Text, Any, Text, Any, Text, Any])?;
    let ty = site.ty(2);
    if !cast::exists(&DataType::STRING, &ty) {
        return Err(Error::sql(format!("JSON_VALUE gives a scalar, and cannot return {ty}"))
            .help("JSON_QUERY gives arrays and objects"));
    }
    // Where the value for a clause stands among the arguments. The third is always NULL.
    let mut clause = |at: usize| {
        site.convert(at + 1, &ty)?;
        site.keyword(at, &[("NULL", Some(2)), ("DEFAULT", Some(at + 1)), ("ERROR", None)])
    };
    let (on_empty, on_error) = (clause(3)?, clause(5)?);
    let (path, zone) = (Prepared::new(&site, 1, Path::compile)?, site.context.zone.clone());
    site.on_first_value(ty.clone(), move |args| {
        let scalar = |node: Node, numbers: Numbers| match node.is_scalar() {
            true => Ok(cast::cast(&numbers.text(node), &DataType::STRING, &ty, &zone)),
            false => Err("the value is no scalar"),
        };
        if args[1].is_null() {
            return Ok(None);
        }
        let (clause, cause) = match search(&path, args[0].str(), args[1].str(), scalar)? {
            Found::Value(Err(_)) if on_error.is_some() => (on_error, ""),
            Found::Value(converted) => return converted.map(Some),
            Found::Empty(cause) => (on_empty, cause),
            Found::Error(cause) => (on_error, cause),
        };
        clause.map(|at| Some(args[at].clone())).ok_or_else(|| failure(args[1].str(), cause))
    })
}

fn query(site: Site) -> Result<Expr> {
    let site = site.takes(&[Json, Text, Any, Text, Text, Text])?;
    let as_array = match site.ty(2) {
        ty if ty.is_text() => false,
        DataType::Array(element) if element.is_text() => true,
        ty => {
            return Err(Error::sql(format!(
                "JSON_QUERY returns STRING or ARRAY<STRING>, not {ty}"
            )));
        }
    };
    let wraps = site.keyword::<fn(Kind) -> bool>(
        3,
        &[
            ("WITHOUT", |_| false),
            ("CONDITIONAL", |kind| kind != Kind::Array),
            ("UNCONDITIONAL", |_| true),
        ],
    )?;
    let choices = [
        ("NULL", Some("null")),
        ("EMPTY ARRAY", Some("[]")),
        ("EMPTY OBJECT", Some("{}")),
        ("ERROR", None),
    ];
    let (on_empty, on_error) = (site.keyword(4, &choices)?, site.keyword(5, &choices)?);
    let path = Prepared::new(&site, 1, Path::compile)?;
    let result = move |node: Node, numbers: Numbers| match node.kind() {
        Kind::Null => Ok(None),
        _ if as_array => {
            let text = |x: Node| if x.kind() == Kind::Null { Value::Null } else { numbers.text(x) };
            list(node.children().into_iter().map(text)).map(Some)
        }
        _ => Ok(Some(numbers.text(node))),
    };
    let ty = if as_array { DataType::array(DataType::STRING) } else { DataType::STRING };
    site.on_first_value(ty, move |args| {
        let read = |node: Node, numbers: Numbers| match node.kind() {
            kind if wraps(kind) => Ok(result(Node(&format!("[{}]", node.0)), numbers)),
            Kind::Object if as_array => Err("the value is no array"),
            Kind::Array | Kind::Object => Ok(result(node, numbers)),
            _ => Err("the value is a scalar"),
        };
        if args[1].is_null() {
            return Ok(None);
        }
        let (clause, cause) = match search(&path, args[0].str(), args[1].str(), read)? {
            Found::Value(value) => return value,
            Found::Empty(cause) => (on_empty, cause),
            Found::Error(cause) => (on_error, cause),
        };
        result(Node(clause.ok_or_else(|| failure(args[1].str(), cause))?), Numbers::Decimals)
    })
}
