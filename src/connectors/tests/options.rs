//! Checking options.

use super::*;

fn table() -> Table {
    Table::new(&[("n", Int)], &[])
}

#[test]
fn mistakes_are_refused_by_name() {
    let file = table().with(&[("connector", "filesystem"), ("path", "x"), ("format", "csv")]);
    let datagen = table().with(&[("connector", "datagen")]);
    let nested = DataType::Array(DataType::Array(Int.into()).into());
    let faker =
        Table::new(&[("n", nested)], &[("connector", "faker"), ("fields.n.expression", "1")]);
    let cases = [
        (table().with(&[("path", "x")]), "needs the option 'connector'"),
        (table().with(&[("scan.watermark.idle", "1 s")]), "for a table without a connector"),
        (table().with(&[("conector", "stdin")]), "did you mean `connector`"),
        (table().with(&[("connector", "filesytem")]), "did you mean `filesystem`"),
        (table().with(&[("connector", "mongodb")]), "Kafka Connect"),
        (table().with(&[("connector", "hive")]), "'hive' is not supported"),
        (table().with(&[("connector", "paimon")]), "'parquet'"),
        (table().with(&[("connector", "kinesis")]), "use 'kafka'"),
        (table().with(&[("connector", "oracle-cdc")]), "'debezium-json'"),
        (table().with(&[("connector", "print")]), "cannot be read"),
        (file.with(&[("format", "orc")]), "'orc' is not supported"),
        (file.with(&[("path", "hdfs://node/x")]), "`hdfs` is not supported"),
        (file.with(&[("csv.field-delimeter", ";")]), "did you mean `csv.field-delimiter`"),
        (file.with(&[("null-literal", "")]), "did you mean `csv.null-literal`"),
        (file.with(&[("csv.field-delimiter", "::")]), "one ASCII character"),
        (file.with(&[("csv.allow-comments", "yes")]), "'true' or 'false'"),
        (file.clone().with_metadata("file.nam", STRING), "did you mean `file.name`"),
        (datagen.with(&[("fields.m.min", "1")]), "did you mean `fields.n.min`"),
        (datagen.with(&[("fields.n.min", "5"), ("fields.n.max", "4")]), "from 5 to"),
        (datagen.with(&[("fields.n.start", "5")]), "'sequence'"),
        (faker.with(&[("fields.n.length", "10000")]), "limit of 1000000 parts"),
    ];
    for (table, part) in cases {
        assert_mentions(
            &source(&table.spec(), &mut Vec::new()).err().unwrap().to_string(),
            &[part],
        );
    }
}

#[test]
fn tuning_is_accepted_with_a_note() {
    let (table, mut notes) =
        (table().with(&[("connector", "blackhole"), ("sink.parallelism", "4")]), Vec::new());
    sink(&table.spec(), false, &mut notes).unwrap();
    assert_mentions(&notes.concat(), &["sink.parallelism"]);
}

#[test]
#[cfg(all(feature = "avro", feature = "parquet", feature = "protobuf"))]
fn the_manual_has_every_option() {
    let manual = [
        include_str!("../../../docs/connectors.md"),
        include_str!("../../../docs/kafka.md"),
        include_str!("../../../docs/databases.md"),
        include_str!("../../../docs/formats.md"),
        include_str!("../../../docs/iceberg.md"),
    ]
    .concat();
    let table =
        Table::new(&[("n", Int), ("s", STRING), ("t", DataType::Timestamp(3))], &[("path", "x")]);
    let kafka =
        [("topic", "t"), ("properties.bootstrap.servers", "x"), ("avro-confluent.url", "http://x")];
    let database = [
        ("url", "jdbc:sqlite:x"),
        ("hostname", "x"),
        ("username", "x"),
        ("database-name", "x"),
        ("schema-name", "x"),
        ("table-name", "x"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let proto = folder.path().join("t.proto");
    std::fs::write(&proto, "syntax = 'proto3'; message T { int32 n = 1; }").unwrap();
    let schemas = [
        ("debezium-avro-confluent.url", "http://x"),
        ("protobuf.schema-file", proto.to_str().unwrap()),
        ("protobuf.message-class-name", "T"),
    ];
    let faker = ["fields.n.expression", "fields.s.expression", "fields.t.expression"]
        .map(|key| (key, "#{a.b}"));
    let formats = "csv json debezium-json canal-json maxwell-json ogg-json raw avro avro-confluent \
                   debezium-avro-confluent parquet protobuf";
    for (connector, _) in CONNECTORS {
        for format in formats.split(' ') {
            let mut table = table
                .with(&kafka)
                .with(&database)
                .with(&[("catalog-type", "hadoop"), ("warehouse", "x")])
                .with(&faker)
                .with(&schemas)
                .with(&[("connector", connector), ("format", format)]);
            table.physical.truncate(if matches!(format, "raw" | "protobuf") { 1 } else { 3 });
            let mut options = Options::new(&table.options, &table.span);
            assert_eq!(
                configure(&table.spec(), &mut options).is_err(),
                *connector == "upsert-kafka"
            );
            for key in options.declared() {
                let as_json = key.replace(format, "json");
                let as_avro = key.replace("debezium-avro", "avro");
                let by_column = format!("fields.#.{}", key.rsplit('.').next().unwrap());
                let has = |key: &String| manual.contains(&format!("`{key}`"));
                assert!([key, &as_json, &as_avro, &by_column].into_iter().any(has), "{key}");
            }
        }
    }
}
