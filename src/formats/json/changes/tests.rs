//! What each tool's messages come to, for a table with a key and without.

use std::sync::Arc;

use crate::formats::testing::{assert_mentions, format, projection, transcript};
use crate::formats::{CHANGE_DETAIL, Encoded, Projection};
use crate::types::{Batch, DataType, Field, Value, Zone};

const UNAVAILABLE: &str = "__debezium_unavailable_value";

fn notes() -> Vec<Field> {
    vec![
        Field::new("id", DataType::Int).not_null(),
        Field::new("note", DataType::STRING).not_null(),
    ]
}

/// Each line of `input` is a message.
fn decode(name: &str, projection: Projection, input: &str) -> String {
    let format = format(&[("format", name)], &projection.fields).unwrap();
    let projection = Arc::new(projection);
    let messages: Vec<_> = input.lines().map(|line| line.trim().as_bytes()).collect();
    transcript(format.messages(&projection).unwrap().decode(&messages), &projection)
}

fn keyed(name: &str, fields: &[Field], input: &str) -> String {
    decode(name, projection(fields, &[CHANGE_DETAIL]), input)
}

fn unkeyed(name: &str, fields: &[Field], input: &str) -> String {
    decode(name, projection(fields, &[]), input)
}

#[test]
fn messages_without_rows_change_nothing() {
    let debezium = r#"null
        {"schema":null,"payload":null}
        {"op":"m","ts_ms":1,"message":{"prefix":"beat","content":"eA=="}}
        {"ts_ms":1709290800000}
        {"schema":{"type":"struct"},"payload":{"ts_ms":1709290800000}}
        {"status":"BEGIN","id":"571:53195829","event_count":null,"data_collections":null}
        {"source":{"db":"d"},"databaseName":"d","ddl":"DROP TABLE t","tableChanges":[]}
        {"op":"c","after":{"id":1,"note":"a"}}"#;
    let canal = r#"null
        {"data":null,"isDdl":true,"type":"ERASE"}
        {"data":null,"isDdl":true,"type":"RENAME"}
        {"data":[{"id":"1","note":"a"}],"type":"INSERT"}"#;
    let maxwell = r#"{"type":"database-create","database":"d"}
        {"type":"table-alter","old":{"id":"no number"},"def":{}}
        {"type":"insert","data":{"id":1,"note":"a"}}"#;
    for (name, input) in
        [("debezium-json", debezium), ("canal-json", canal), ("maxwell-json", maxwell)]
    {
        assert_eq!(unkeyed(name, &notes(), input), "+[1, a]");
        assert_eq!(keyed(name, &notes(), input), "+[1, a, NULL]");
    }
}

#[test]
fn a_row_without_an_envelope_is_not_taken_for_a_notice() {
    for input in [
        r#"{"id":1,"status":"BEGIN","ts_ms":1}"#,
        r#"{"id":1,"payload":null}"#,
        r#"{"schema":{},"payload":{"id":1}}"#,
        "{}",
    ] {
        assert_mentions(&unkeyed("debezium-json", &notes(), input), &["has no `op`", "'json'"]);
    }
    assert_mentions(&unkeyed("debezium-json", &notes(), "nullify"), &["cannot parse"]);
}

#[test]
fn with_a_key_the_old_row_may_be_partial_or_absent() {
    let input = r#"{"op":"u","before":null,"after":{"id":1,"note":"a"}}
        {"op":"u","before":{"id":1,"note":null},"after":{"id":2,"note":"b"}}
        {"op":"d","before":{"id":2}}
        {"op":"c","after":{"id":3}}"#;
    assert_eq!(
        keyed("debezium-json", &notes(), input),
        "+[1, a, NULL] -[1, NULL, NULL] +[2, b, NULL] -[2, NULL, NULL] \
         !column `note` is NOT NULL, but has no value"
    );
    assert_mentions(&unkeyed("debezium-json", &notes(), input), &["`before`", "PRIMARY KEY"]);
    let maxwell = r#"{"type":"update","data":{"id":1,"note":"a"}}"#;
    assert_eq!(keyed("maxwell-json", &notes(), maxwell), "+[1, a, NULL]");
}

#[test]
fn a_truncate_is_one_row_of_nulls_with_its_metadata() {
    for (name, key, input) in [
        ("debezium-json", "source.table", r#"{"op":"t","source":{"table":"t"}}"#),
        ("canal-json", "table", r#"{"data":null,"type":"TRUNCATE","table":"t"}"#),
        ("ogg-json", "table", r#"{"op_type":"T","table":"t"}"#),
    ] {
        let detail_first = projection(&notes(), &[CHANGE_DETAIL, key]);
        assert_eq!(decode(name, detail_first, input), "+[NULL, NULL, [-1], t]");
        assert_mentions(&unkeyed(name, &notes(), input), &["truncates", "PRIMARY KEY"]);
    }
}

#[test]
fn every_form_of_the_placeholder_is_an_unchanged_column() {
    let (text, array) = (DataType::STRING, DataType::array);
    let bytes = format!("{:?}", UNAVAILABLE.as_bytes());
    let base64 = r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#;
    let hstore = format!(r#"{{"{UNAVAILABLE}": "{UNAVAILABLE}"}}"#);
    for (ty, value) in [
        (text.clone(), format!(r#""{UNAVAILABLE}""#)),
        (text.clone(), base64.to_owned()),
        (text.clone(), bytes.clone()),
        (text.clone(), format!(r#"["{UNAVAILABLE}"]"#)),
        (text.clone(), format!("{:?}", hstore.replace(' ', ""))),
        (DataType::BYTES, base64.to_owned()),
        (DataType::BYTES, format!(r#""{UNAVAILABLE}""#)),
        (array(text.clone()), format!(r#"["{UNAVAILABLE}"]"#)),
        (array(text.clone()), r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.to_owned()),
        (array(DataType::BYTES), format!("[{base64}]")),
        (array(DataType::BigInt), bytes.clone()),
        (array(DataType::Double), bytes.clone()),
        (array(DataType::Decimal(9, 2)), bytes.clone()),
        (DataType::map(text.clone(), text.clone()), hstore),
    ] {
        let fields = [Field::new("id", DataType::Int), Field::new("big", ty).not_null()];
        let input = format!(r#"{{"op":"u","before":{{"id":1}},"after":{{"id":1,"big":{value}}}}}"#);
        assert_eq!(
            keyed("debezium-json", &fields, &input),
            "-[1, NULL, NULL] +[1, NULL, [1]]",
            "{value}"
        );
        assert_mentions(&unkeyed("debezium-json", &fields, &input), &["`big`", "PRIMARY KEY"]);
    }
}

#[test]
fn an_unchanged_column_is_taken_from_the_old_row_if_that_has_it() {
    let update = |old: &str| {
        format!(
            r#"{{"op":"u","before":{{"id":1,"note":{old}}},"after":{{"id":2,"note":"{UNAVAILABLE}"}}}}"#
        )
    };
    let whole = update(r#""long""#);
    assert_eq!(unkeyed("debezium-json", &notes(), &whole), "-[1, long] +[2, long]");
    assert_eq!(keyed("debezium-json", &notes(), &whole), "-[1, long, NULL] +[2, long, NULL]");
    for padding in ["null", r#""""#, &format!(r#""{UNAVAILABLE}""#)] {
        assert_mentions(&keyed("debezium-json", &notes(), &update(padding)), &["+[2, NULL, [1]]"]);
    }
}

#[test]
fn the_detail_counts_among_all_columns_and_excuses_only_those_it_names() {
    let fields = [&[Field::new("unread", DataType::Int)], &notes()[..]].concat();
    let pruned = Projection { columns: vec![1, 2], ..projection(&fields, &[CHANGE_DETAIL]) };
    let input = format!(
        r#"{{"op":"c","after":{{"id":1,"note":"a"}}}}
        {{"op":"u","after":{{"id":1,"note":"{UNAVAILABLE}"}}}}
        {{"op":"u","after":{{"id":null,"note":"{UNAVAILABLE}"}}}}"#
    );
    assert_eq!(
        decode("debezium-json", pruned, &input),
        "+[1, a, NULL] +[1, NULL, [2]] !column `id` is NOT NULL, but has no value"
    );
}

#[test]
fn only_debezium_has_a_placeholder() {
    let input = format!(r#"{{"type":"insert","data":{{"id":1,"note":"{UNAVAILABLE}"}}}}"#);
    assert_eq!(unkeyed("maxwell-json", &notes(), &input), format!("+[1, {UNAVAILABLE}]"));
}

#[test]
fn goldengate_leaves_out_what_has_not_changed() {
    let fields = [
        Field::new("id", DataType::Int),
        Field::new("a", DataType::Int),
        Field::new("b", DataType::Int),
    ];
    let whole = r#"{"op_type":"I","after":{"id":1,"a":1}}
        {"op_type":"U","before":{"id":1,"a":1,"b":null},"after":{"id":1,"a":2}}"#;
    assert_eq!(unkeyed("ogg-json", &fields, whole), "+[1, 1, NULL] -[1, 1, NULL] +[1, 2, NULL]");
    for (input, expected) in [
        (r#"{"op_type":"U","before":{ },"after":{"id":1,"a":null}}"#, "+[1, NULL, NULL, [2]]"),
        (
            r#"{"op_type":"U","before":{"a":1},"after":{"id":1,"a":2}}"#,
            "-[1, 1, NULL, NULL] +[1, 2, NULL, [2]]",
        ),
        (r#"{"op_type":"D","before":{"id":1}}"#, "-[1, NULL, NULL, NULL]"),
    ] {
        assert_eq!(keyed("ogg-json", &fields, input), expected);
        assert_mentions(&unkeyed("ogg-json", &fields, input), &["!", "PRIMARY KEY"]);
    }
}

#[test]
fn goldengate_has_its_own_times_and_metadata() {
    let fields = [Field::new("at", DataType::Timestamp(0))];
    let keys = ["table", "primary-keys", "ingestion-timestamp", "event-timestamp"];
    let input = r#"{"table":"D.T","primary_keys":["ID"],"op_type":"I","op_ts":"2024-03-01 11:00:00.000001","current_ts":"2024-03-01T11:00:02.500000","after":{"at":"1994-09-30:15:33:00"}}"#;
    assert_eq!(
        decode("ogg-json", projection(&fields, &keys), input),
        "+[1994-09-30 15:33:00, D.T, [ID], 2024-03-01 11:00:02.500000, 2024-03-01 11:00:00.000001]"
    );
}

/// A message with its schema, in which the column `v` has the type `schema`.
fn typed(schema: &str, value: &str) -> String {
    let row = format!(r#"{{"field":"after","fields":[{{"field":"v",{schema}}}]}}"#);
    format!(r#"{{"schema":{{"fields":[{row}]}},"payload":{{"op":"c","after":{{"v":{value}}}}}}}"#)
}

#[test]
fn the_schema_says_how_decimals_and_times_are_written() {
    use DataType::*;
    let time = |name: &str| format!(r#""name":"io.debezium.time.{name}""#);
    let decimal = |scale: i32| {
        format!(
            r#""name":"org.apache.kafka.connect.data.Decimal","parameters":{{"scale":"{scale}"}}"#
        )
    };
    let variable = || r#""name":"io.debezium.data.VariableScaleDecimal""#.to_owned();
    // Ten to the power of 45, which 128 bits do not hold.
    let long = r#"{"scale":44,"value":"LNdv4Ia5POL3aKALIqAAAAAAAA=="}"#;
    let in_row = format!(r#""fields":[{{"field":"d",{}}}]"#, time("Date"));
    for (schema, value, ty, expected) in [
        (decimal(2), r#""BNI=""#, Decimal(9, 2), "12.34"),
        (decimal(2), r#""+y4=""#, Decimal(9, 1), "-12.3"),
        (decimal(2), r#""BNI=""#, Double, "12.34"),
        (decimal(0), r#""1234""#, BigInt, "-2658824"),
        (decimal(-2), r#""BNI=""#, Int, "123400"),
        (decimal(2), "12.34", Decimal(9, 2), "12.34"),
        (decimal(2), "null", Decimal(9, 2), "NULL"),
        (decimal(2), r#""BNI=""#, DataType::STRING, "BNI="),
        (variable(), r#"{"scale":3,"value":"BNI="}"#, Decimal(9, 4), "1.2340"),
        (variable(), long, Decimal(9, 2), "10.00"),
        (time("Date"), "-1", Date, "1969-12-31"),
        (time("Date"), "19783", Int, "19783"),
        (time("IsoDate"), r#""2024-03-01Z""#, Date, "2024-03-01"),
        (time("Time"), "3723000", Time(0), "01:02:03"),
        (time("MicroTime"), "3723004005", Time(3), "01:02:03.004"),
        (time("NanoTime"), "3723004005006", Time(3), "01:02:03.004"),
        (time("ZonedTime"), r#""01:02:03Z""#, Time(0), "01:02:03"),
        (time("Timestamp"), "-1", Timestamp(3), "1969-12-31 23:59:59.999"),
        (time("MicroTimestamp"), "1709290800000001", Timestamp(6), "2024-03-01 11:00:00.000001"),
        (time("NanoTimestamp"), "1709290800000000001", Timestamp(3), "2024-03-01 11:00:00.000"),
        (
            time("ZonedTimestamp"),
            r#""2024-03-01T12:00:00+01:00""#,
            TimestampLtz(0),
            "2024-03-01 11:00:00",
        ),
        (
            format!(r#""items":{{{}}}"#, time("Date")),
            "[0,null]",
            DataType::array(Date),
            "[1970-01-01, NULL]",
        ),
        (in_row, r#"{"d":1}"#, Row([Field::new("d", Date)].into()), "(1970-01-02)"),
    ] {
        let read = unkeyed("debezium-json", &[Field::new("v", ty)], &typed(&schema, value));
        assert_eq!(read, format!("+[{expected}]"), "{schema}");
    }
    for (schema, value, ty) in [
        (decimal(2), r#""BNI=""#, Decimal(3, 2)),
        (decimal(2), r#""BNI=""#, Int),
        (variable(), r#"{"scale":-2147483648,"value":"BNI="}"#, Decimal(9, 2)),
        (time("MicroTime"), "90000000000", Time(0)),
        (time("Date"), "1", Time(0)),
    ] {
        let read = unkeyed("debezium-json", &[Field::new("v", ty)], &typed(&schema, value));
        assert_mentions(&read, &["!", "column `v` does not fit"]);
    }
}

#[test]
fn a_decimal_in_base64_without_its_schema_is_explained() {
    let input = r#"{"op":"c","after":{"v":"12.34"}}
        {"op":"c","after":{"v":"BNI="}}"#;
    let read = unkeyed("debezium-json", &[Field::new("v", DataType::Decimal(9, 2))], input);
    assert_mentions(&read, &["+[12.34] !cannot parse `BNI=`", "decimal.handling.mode"]);
}

#[test]
fn each_message_is_read_by_its_own_schema() {
    let millis = typed(r#""name":"io.debezium.time.Timestamp""#, "1000000");
    let micros = typed(r#""name":"io.debezium.time.MicroTimestamp""#, "1000000");
    let (schema, payload) = micros[1..micros.len() - 1].split_once(r#","payload""#).unwrap();
    let schema_last = format!(r#"{{"payload"{payload},{schema}}}"#);
    let without = r#"{"payload":{"op":"c","after":{"v":1000000}}}"#;
    let input = [&millis, &micros, &millis, &schema_last, without].join("\n");
    let (late, early) = ("+[1970-01-01 00:16:40]", "+[1970-01-01 00:00:01]");
    let read = unkeyed("debezium-json", &[Field::new("v", DataType::Timestamp(0))], &input);
    assert_mentions(&read, &[&format!("{late} {early} {late} {early} !cannot parse `1000000`")]);
}

#[test]
fn changes_are_written_as_flink_writes_them() {
    let row = [Value::Int(1), Value::text("a")];
    let rows =
        Batch::from_rows(&[DataType::Int, DataType::STRING], &[&row, &row]).weighted(vec![1, -1]);
    for (name, insertion, deletion) in [
        ("canal-json", r#"{"data":[#],"type":"INSERT"}"#, r#"{"data":[#],"type":"DELETE"}"#),
        ("maxwell-json", r#"{"data":#,"type":"insert"}"#, r#"{"data":#,"type":"delete"}"#),
        (
            "ogg-json",
            r#"{"before":null,"after":#,"op_type":"I"}"#,
            r#"{"before":#,"after":null,"op_type":"D"}"#,
        ),
    ] {
        let format = format(&[("format", name)], &notes()).unwrap();
        let encoder = format.encoder(&notes(), &Zone::utc()).unwrap();
        let mut encoded = Encoded::default();
        encoder.encode(&rows, &mut encoded).unwrap();
        let write = |row| std::str::from_utf8(encoded.message(row));
        let written = format!("{}\n{}", write(0).unwrap(), write(1).unwrap());
        assert_eq!(
            written,
            format!("{insertion}\n{deletion}").replace('#', r#"{"id":1,"note":"a"}"#)
        );
        assert_eq!(unkeyed(name, &notes(), &written), "+[1, a] -[1, a]");
    }
}
