//! Reading CSV.

use super::*;

fn table(options: Pairs) -> Table {
    Table::new(&[("id", Int), ("note", STRING), ("n", BigInt)], &[("format", "csv")]).with(options)
}

#[test]
fn files_as_people_save_them() {
    let cases = [
        ("1,a,5\n2,,\n", "1+[1, a, 5] 2+[2, , NULL]"),
        ("\u{feff}1,a,5\r\n2,b,6", "1+[1, a, 5] 2+[2, b, 6]"),
        ("\n1, a , -5 \n\r\n,,\n\n", "2+[1,  a , -5] 4+[NULL, , NULL]"),
        ("1,\"a,\n\"\"b\"\"\",5\n2,6\" nail,\"6\" \n", "1+[1, a,\n\"b\", 5] 3+[2, 6\" nail, 6]"),
        ("sep=;\r\n1;a,b;5\r\n", "2+[1, a,b, 5]"),
        ("N,extra, Note,\"ID\"\n5,x,a,1\n", "2+[1, a, 5]"),
        ("1,a,5,\n", "1+[1, a, 5]"),
        ("1,a,5\r2,b,6\r", "1+[1, a, 5] 1+[2, b, 6]"),
        ("1,\u{1b}[2J,-9223372036854775808", "1+[1, \\u001b[2J, -9223372036854775808]"),
        ("id,note,n", ""),
        ("", ""),
    ];
    for (input, expected) in cases {
        assert_eq!(table(&[]).parse(input), expected, "{input:?}");
    }
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let input: Vec<_> = "\u{feff}1,é🐦,5\r\n".encode_utf16().flat_map(bytes).collect();
        assert_eq!(table(&[]).parse(input), "1+[1, é🐦, 5]");
    }
}

#[test]
fn options() {
    let piped = [
        ("csv.field-delimiter", "|"),
        ("csv.quote-character", "'"),
        ("csv.allow-comments", "true"),
    ];
    let tabbed = [("csv.field-delimiter", "\\t"), ("csv.disable-quote-character", "true")];
    let cases: [(Pairs, &[u8], &str); 9] = [
        (&piped, b"# it|'s\n1|'a|b'|5\n2|\"c\"|6\n", "2+[1, a|b, 5] 3+[2, \"c\", 6]"),
        (&tabbed, b"1\t\"a\t5\n", "1+[1, \"a, 5]"),
        (&[("csv.escape-character", "\\")], b"1,a\\,b\\\n,5\n", "1+[1, a,b\n, 5]"),
        (&[("csv.null-literal", "")], b"1,,\n", "1+[1, NULL, NULL]"),
        (
            &[("csv.null-literal", "-1")],
            b"100,note,7\n2,-1,-1\n",
            "1+[100, note, 7] 2+[2, NULL, NULL]",
        ),
        (&[("csv.charset", "windows-1252")], b"1,\xe9\x80\x9f,5\n", "1+[1, é€Ÿ, 5]"),
        (&[("csv.ignore-first-line", "true")], b"a,b,c\n1,a,5\n", "2+[1, a, 5]"),
        (&[("csv.ignore-first-line", "true")], b"Report\n\nn,id,note\n5,1,a\n", "4+[1, a, 5]"),
        (
            &[("csv.ignore-parse-errors", "true")],
            b"x,a,y\n2\n3,a,5,6\n4,d,8\n5,\"e",
            "1+[NULL, a, NULL] 2+[2, NULL, NULL] 4+[4, d, 8] ignored 4",
        ),
    ];
    for (options, input, expected) in cases {
        assert_eq!(table(options).parse(input), expected);
    }
}

#[test]
fn every_type_is_read() {
    use DataType::*;
    let pair = Row([Field::new("n", Int), Field::new("s", STRING)].into());
    let cases = [
        (Timestamp(3), "2024-05-01 06:07:08.9", "2024-05-01 06:07:08.900"),
        (Timestamp(0), "1969-12-31T23:59:59.999", "1969-12-31 23:59:59"),
        (Timestamp(3), "2024-05-01 06:07-01:00", "2024-05-01 09:07:00.000"),
        (Timestamp(6), "2024-05-01 06:07:08.1234567891", "2024-05-01 06:07:08.123456"),
        (TimestampLtz(3), "2024-05-01 06:07:08Z", "2024-05-01 08:07:08.000"),
        (TimestampLtz(3), "2024-05-01 06:07:08", "2024-05-01 06:07:08.000"),
        (Time(0), "06:07:08", "06:07:08"),
        (Decimal(4, 2), " 1.005", "1.01"),
        (Double, "1e7", "1.0E7"),
        (Boolean, "True", "TRUE"),
        (DataType::BYTES, "AQL/", "x'0102ff'"),
        (DataType::array(Int), "1;;3", "[1, NULL, 3]"),
        (pair, "7;up", "(7, up)"),
    ];
    for (ty, input, expected) in cases {
        let table = Table::new(&[("v", ty)], &[("format", "csv")]);
        assert_eq!(table.parse(format!("{input}\n\n")), format!("1+[{expected}]"));
    }
}

#[test]
fn faults_name_the_place_and_the_cure() {
    let cases: [(&[u8], &[&str]); 10] = [
        (b"1,a,5\n2,b,five\nx,c,7\n", &["1+[1, a, 5] 2!", "`five` as BIGINT in column `n`"]),
        (b"1,aaaaaaaa,5\n3000000000,b,6\n", &["2!", "`3000000000` as INT"]),
        (b"1;a;5\n", &["1!", "'csv.field-delimiter' = ';'"]),
        (b"1,a,5\n2,b\n3,c,7,8\n", &["2!", "2 fields, not 3"]),
        (b"id,note,number\n", &["1!", "csv.ignore-first-line"]),
        (b"Report,,\nid,note,n\n", &["1!", "title", "csv.ignore-first-line"]),
        (b"id,note,n\n1,\xe9,5\n", &["2!", "not UTF-8", "csv.charset"]),
        (b"1,a,\"1,5\"\n", &["decimal comma"]),
        (b"1,a,5\n2,\"b,6\n3,c,7\n", &["2!", "never closed"]),
        (b"\x1f\x8b\x08", &["gzip"]),
    ];
    for (input, parts) in cases {
        assert_mentions(&table(&[]).parse_in_pieces(input, usize::MAX, Some(1)), parts);
        assert_mentions(&table(&[]).parse_in_pieces(input, usize::MAX, None), parts);
    }
    let times = Table::new(&[("at", DataType::Timestamp(3))], &[("format", "csv")]);
    assert_mentions(&times.parse("03/04/2025"), &["TO_TIMESTAMP(`at`"]);
    assert_mentions(&times.parse("1714543628000"), &["TO_TIMESTAMP_LTZ(`at`, 3)"]);
    assert_mentions(&times.parse("2023-02-29 00:00:00"), &["1!"]);
}

#[test]
fn not_null_is_enforced() {
    let mut strict = table(&[]);
    strict.physical[2].nullable = false;
    let input = "1,a,5\n2,b,\n3,c,7\n";
    assert_mentions(&strict.parse(input), &["1+[1, a, 5] 2!", "`n` is NOT NULL"]);
    let lenient = strict.with(&[("csv.ignore-parse-errors", "true")]);
    assert_eq!(lenient.parse(input), "1+[1, a, 5] 3+[3, c, 7] ignored 1");
}

#[test]
fn records_that_share_a_line_are_rejected_one_by_one() {
    let rejecting = Table { rejects: true, ..table(&[]) };
    let input = "1,a,5\rx,b,y\r2,b,6,7\r3,c,7\r4\r";
    assert_eq!(rejecting.parse(input), "1+[1, a, 5] 1+[3, c, 7] ignored 3");
}

#[test]
fn a_record_has_a_limit() {
    let mut input = b"1,a,5\n2,\"".to_vec();
    input.resize(66 << 20, b'x');
    assert_mentions(&table(&[]).parse_in_pieces(&input, 1 << 20, None), &["5] 2!", "64 MB"]);
}

#[test]
fn any_input_is_read_alike_however_it_is_cut() {
    let tokens: [&[u8]; 12] = [
        b",",
        b",",
        b"\n",
        b"\r\n",
        b"\"",
        b"\\",
        b"#",
        b" ",
        b"12",
        b"\xff",
        b"1,long enough to be a view,3\n",
        b"4,\xc3\xa9,5\n",
    ];
    let lenient = table(&[("csv.ignore-parse-errors", "true")]);
    let fancy = lenient.with(&[("csv.escape-character", "\\"), ("csv.allow-comments", "true")]);
    for input in jumbles(&tokens) {
        for table in [&table(&[]), &lenient, &fancy] {
            table.parse([b"0,a,0\n", &input[..]].concat());
        }
    }
}
