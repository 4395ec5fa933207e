//! The bytes here are written by hand from the wire format. `tests/interop` has a real library's.

use std::sync::Arc;

use prost_reflect::prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};

use crate::error::Result;
use crate::formats::testing::{assert_mentions, format, projection, transcript};
use crate::formats::{Encoded, Format};
use crate::fuzz;
use crate::types::DataType::{BigInt, Decimal, Int};
use crate::types::{Batch, DataType, Field, Value, Zone};

const STRING: DataType = DataType::STRING;

const PROTO2: &str = r#"syntax = "proto2";
    package shop;
    option java_package = "com.example";
    enum State { OPEN = 3; SHUT = 4; }
    message Order {
        message Line { required int32 pieces = 1; optional string item = 2 [default = "tea"]; }
        optional int32 n = 1 [default = 7];
        optional State state = 2;
        optional Line line = 3;
        repeated string tags = 4;
        map<string, int32> counts = 5;
        optional uint32 small = 6;
        optional uint64 large = 7;
        repeated State states = 8;
        oneof payment { int32 cash = 9; string card = 10; }
        optional Order next = 11;
    }"#;

fn proto3() -> String {
    let text =
        PROTO2.replace("proto2", "proto3").replace("required", "").replace("OPEN = 3", "OPEN = 0");
    text.replace(" [default = 7]", "").replace(r#" [default = "tea"]"#, "")
}

struct Table {
    fields: Vec<Field>,
    format: Arc<dyn Format>,
}

impl Table {
    fn of_file(
        name: &str,
        content: &[u8],
        columns: &[(&str, DataType)],
        options: &[(&str, &str)],
    ) -> Result<Table> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        let usual = [
            ("format", "protobuf"),
            ("protobuf.schema-file", path.to_str().unwrap()),
            ("protobuf.message-class-name", "shop.Order"),
        ];
        let fields: Vec<_> =
            columns.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect();
        Ok(Table { format: format(&[&usual, options].concat(), &fields)?, fields })
    }

    fn new(schema: &str, columns: &[(&str, DataType)], options: &[(&str, &str)]) -> Result<Table> {
        Table::of_file("order_events.proto", schema.as_bytes(), columns, options)
    }

    fn read(&self, message: &[u8]) -> String {
        let projection = Arc::new(projection(&self.fields, &[]));
        transcript(self.format.messages(&projection).unwrap().decode(&[message]), &projection)
    }

    fn write(&self, row: &[Value]) -> Result<Vec<u8>> {
        let types: Vec<_> = self.fields.iter().map(|field| field.ty.clone()).collect();
        let encoder = self.format.encoder(&self.fields, &Zone::utc())?;
        let mut encoded = Encoded::default();
        encoder.encode(&Batch::from_rows(&types, &[row]), &mut encoded)?;
        Ok(encoded.message(0).to_vec())
    }
}

fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("it must be refused").to_string()
}

fn columns() -> Vec<(&'static str, DataType)> {
    vec![
        ("n", Int),
        ("state", STRING),
        ("line", DataType::Row([Field::new("item", STRING)].into())),
        ("tags", DataType::array(STRING)),
        ("counts", DataType::map(STRING, Int)),
    ]
}

#[test]
fn what_is_not_set_is_null_or_its_default_as_in_flink() {
    let defaults = [("protobuf.read-default-values", "true")];
    for (schema, options, expected) in [
        (PROTO2, &[][..], "+[NULL, NULL, NULL, NULL, NULL]"),
        (PROTO2, &defaults, "+[7, OPEN, (tea), [], {}]"),
        (&proto3(), &[], "+[0, OPEN, NULL, NULL, NULL]"),
        (&proto3(), &defaults, "+[0, OPEN, (), [], {}]"),
    ] {
        assert_eq!(Table::new(schema, &columns(), options).unwrap().read(b""), expected);
    }
}

#[test]
fn a_map_keeps_its_order_and_the_last_of_equal_keys() {
    let table = Table::new(PROTO2, &columns()[4..], &[]).unwrap();
    let entries = b"\x2a\x05\x0a\x01z\x10\x01\x2a\x03\x0a\x01a\x2a\x05\x0a\x01z\x10\x02";
    assert_eq!(table.read(entries), "+[{z=2, a=0}]");
    let map =
        Value::Map(('a'..='z').rev().map(|key| (key.to_string().into(), Value::Int(1))).collect());
    let expected: Vec<_> =
        (b'a'..=b'z').rev().flat_map(|key| [0x2a, 5, 0x0a, 1, key, 0x10, 1]).collect();
    assert_eq!(table.write(&[map]).unwrap(), expected);
}

#[test]
fn a_null_is_left_out_but_in_a_collection_it_is_a_default() {
    let table =
        Table::new(PROTO2, &columns(), &[("protobuf.write-null-string-literal", "?")]).unwrap();
    assert_eq!(table.write(&vec![Value::Null; 5]).unwrap(), b"");
    let (tags, counts) = ([Value::Null].into(), [(Value::Null, Value::Null)].into());
    let row = [Value::Int(0), Value::Null, Value::Null, Value::List(tags), Value::Map(counts)];
    assert_eq!(table.write(&row).unwrap(), b"\x08\x00\x22\x01?\x2a\x05\x0a\x01?\x10\x00");
}

#[test]
fn the_last_column_of_a_oneof_is_written() {
    let table = Table::new(PROTO2, &[("card", STRING), ("cash", Int)], &[]).unwrap();
    assert_eq!(table.write(&["x".into(), Value::Int(1)]).unwrap(), b"\x48\x01");
    assert_eq!(table.write(&["x".into(), Value::Null]).unwrap(), b"\x52\x01x");
}

#[test]
fn an_enum_is_its_name_or_its_number() {
    let columns = [("state", STRING), ("states", DataType::array(Int))];
    let (closed, open) =
        (Table::new(PROTO2, &columns, &[]).unwrap(), Table::new(&proto3(), &columns, &[]).unwrap());
    let unknown = b"\x10\x09\x42\x02\x09\x04";
    assert_eq!(closed.read(unknown), "+[NULL, [4]]");
    assert_eq!(open.read(unknown), "+[UNRECOGNIZED, [9, 4]]");
    let numbers = |number: Value| [Value::Null, Value::List([number].into())];
    assert_eq!(closed.write(&numbers(Value::Null)).unwrap(), b"\x40\x03");
    assert_eq!(open.read(&open.write(&numbers(Value::Int(9))).unwrap()), "+[OPEN, [9]]");
    assert_mentions(&refusal(closed.write(&numbers(Value::Int(9)))), &["9 in column `states`"]);
    assert_mentions(&refusal(open.write(&["LOST".into(), Value::Null])), &["`LOST`"]);
}

#[test]
fn an_unsigned_number_never_turns_negative() {
    let message = b"\x30\xff\xff\xff\xff\x0f\x38\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    let wide = Table::new(PROTO2, &[("small", BigInt), ("large", Decimal(20, 0))], &[]).unwrap();
    assert_eq!(wide.read(message), "+[4294967295, 18446744073709551615]");
    let row = [Value::Int(u32::MAX.into()), Value::Decimal(u64::MAX.into())];
    assert_eq!(wide.write(&row).unwrap(), message);
    assert_mentions(
        &refusal(wide.write(&[Value::Int(-1), Value::Null])),
        &["-1 in column `small`"],
    );
    for (column, ty, cure) in [("small", Int, "as BIGINT"), ("large", BigInt, "as DECIMAL(20, 0)")]
    {
        assert_mentions(
            &Table::new(PROTO2, &[(column, ty)], &[]).unwrap().read(message),
            &["!", cure],
        );
    }
}

#[test]
fn a_required_field_must_have_a_value() {
    let table = Table::new(PROTO2, &columns()[2..3], &[]).unwrap();
    assert_eq!(table.read(b"\x1a\x02\x08\x01"), "+[(NULL)]");
    assert_mentions(&table.read(b"\x1a\x00"), &["!", "`shop.Order.Line.pieces`"]);
    assert_mentions(&refusal(table.write(&[Value::List(["x".into()].into())])), &["required"]);
}

#[test]
fn a_message_is_named_as_in_java_or_in_its_file() {
    let named = |schema: &str, name| {
        Table::new(schema, &[("item", STRING)], &[("protobuf.message-class-name", name)])
    };
    let with = |option: &str| PROTO2.replace("enum", &format!("option {option}; enum"));
    named(PROTO2, "shop.Order.Line").unwrap();
    named(PROTO2, "com.example.OrderEvents$Order$Line").unwrap();
    named(&with("java_multiple_files = true"), "com.example.Order$Line").unwrap();
    named(&with("java_outer_classname = 'All'"), "com.example.All$Order$Line").unwrap();
    assert_mentions(
        &refusal(named(PROTO2, "shop.Order.Lime")),
        &["no message", "`shop.Order.Line`"],
    );
}

#[test]
fn a_schema_is_read_as_windows_saves_it() {
    let saved = format!("\u{feff}{}", PROTO2.replace('\n', "\r\n"));
    assert_eq!(Table::new(&saved, &columns()[..1], &[]).unwrap().read(b"\x08\x01"), "+[1]");
}

#[test]
fn a_table_or_a_schema_that_does_not_suit_is_refused() {
    let in_row = |name: &str, ty| DataType::Row([Field::new(name, ty)].into());
    for (column, parts) in [
        (("tagz", STRING), ["no field for the column `tagz`", "`tags`"]),
        (("n", STRING), ["`int32`", "as INT"]),
        (("tags", STRING), ["repeated", "an ARRAY"]),
        (("counts", DataType::map(Int, Int)), ["`counts.key`", "as STRING"]),
        (("next", in_row("line", Int)), ["`next.line`", "a ROW"]),
    ] {
        assert_mentions(&refusal(Table::new(PROTO2, &[column], &[])), &parts);
    }
    let broken = PROTO2.replace("SHUT = 4;", "SHUT 4;");
    assert_mentions(&refusal(Table::new(&broken, &[], &[])), &["order_events.proto:4:"]);
    let importing = PROTO2.replace("enum", "import 'money.proto'; enum");
    assert_mentions(&refusal(Table::new(&importing, &[], &[])), &["money.proto", "not found"]);
    assert_mentions(
        &refusal(Table::of_file("x.txt", PROTO2.as_bytes(), &[], &[])),
        &["descriptor_set_out"],
    );
    let file = FileDescriptorProto { syntax: Some("editions".into()), ..Default::default() };
    let set = FileDescriptorSet { file: vec![file] }.encode_to_vec();
    assert_mentions(
        &refusal(Table::of_file("x.desc", &set, &[], &[])),
        &["neither proto2 nor proto3"],
    );
}

#[test]
fn damaged_and_deep_messages_are_faults() {
    let table = Table::new(PROTO2, &columns(), &[]).unwrap();
    assert_mentions(
        &table.read(b"\x00\x00\x00\x00\x01\x00\x08\x01"),
        &["!cannot read", "registry"],
    );
    let mut deep = Vec::new();
    for _ in 0..5000 {
        let mut outer = vec![0x5a];
        prost_reflect::prost::encode_length_delimiter(deep.len(), &mut outer).unwrap();
        deep = [outer, deep].concat();
    }
    assert_mentions(&table.read(&deep), &["!", "recursion limit"]);
    let sound =
        b"\x08\x01\x10\x04\x1a\x05\x08\x01\x12\x01x\x22\x01t\x2a\x05\x0a\x01k\x10\x01\x42\x01\x04";
    assert_eq!(table.read(sound), "+[1, SHUT, (x), [t], {k=1}]");
    fuzz::run(|random| {
        let read = table.read(&fuzz::damage(sound.to_vec(), random));
        assert!(read.starts_with(['+', '!']), "{read}");
    });
}

#[test]
fn a_damaged_descriptor_set_is_refused_or_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("o.proto"), PROTO2).unwrap();
    let mut compiler = protox::Compiler::new([folder.path()]).unwrap();
    let set = compiler.open_file("o.proto").unwrap().encode_file_descriptor_set();
    assert_eq!(
        Table::of_file("o.desc", &set, &columns()[..1], &[]).unwrap().read(b"\x08\x01"),
        "+[1]"
    );
    fuzz::run(|random| {
        match Table::of_file("o.desc", &fuzz::damage(set.clone(), random), &columns(), &[]) {
            Ok(table) => assert!(table.read(b"\x08\x01\x10\x04").starts_with(['+', '!'])),
            Err(error) => assert!(error.to_string().starts_with("error: ")),
        }
    });
}
