//! SQL types in the JSON of Flink's gateway.

use plimsoll::SqlType;
use serde_json::{Value as Json, json};

pub fn logical_type(ty: &SqlType, nullable: bool) -> Json {
    let plain = |name: &str| json!({ "type": name });
    let sized = |name: &str, length: &u32| json!({ "type": name, "length": length });
    let timed = |name: &str, digits: &u8| json!({ "type": name, "precision": digits });
    // The elements of a collection may always be NULL.
    let inner = |ty: &SqlType| logical_type(ty, true);
    let mut json = match ty {
        SqlType::Null => plain("NULL"),
        SqlType::Boolean => plain("BOOLEAN"),
        SqlType::TinyInt => plain("TINYINT"),
        SqlType::SmallInt => plain("SMALLINT"),
        SqlType::Int => plain("INTEGER"),
        SqlType::BigInt => plain("BIGINT"),
        SqlType::Float => plain("FLOAT"),
        SqlType::Double => plain("DOUBLE"),
        SqlType::Decimal(precision, scale) => {
            json!({ "type": "DECIMAL", "precision": precision, "scale": scale })
        }
        SqlType::Char(length) => sized("CHAR", length),
        SqlType::Varchar(length) => sized("VARCHAR", length),
        SqlType::Binary(length) => sized("BINARY", length),
        SqlType::Varbinary(length) => sized("VARBINARY", length),
        SqlType::Date => plain("DATE"),
        SqlType::Time(digits) => timed("TIME_WITHOUT_TIME_ZONE", digits),
        SqlType::Timestamp(digits) => timed("TIMESTAMP_WITHOUT_TIME_ZONE", digits),
        SqlType::TimestampLtz(digits) => timed("TIMESTAMP_WITH_LOCAL_TIME_ZONE", digits),
        SqlType::IntervalMonths => {
            json!({ "type": "INTERVAL_YEAR_MONTH", "precision": 2, "resolution": "MONTH" })
        }
        SqlType::IntervalMillis => json!({
            "type": "INTERVAL_DAY_TIME", "precision": 2, "fractionalPrecision": 3, "resolution": "SECOND"
        }),
        SqlType::Array(element) => json!({ "type": "ARRAY", "elementType": inner(element) }),
        SqlType::Multiset(element) => json!({ "type": "MULTISET", "elementType": inner(element) }),
        SqlType::Map(key, value) => {
            json!({ "type": "MAP", "keyType": inner(key), "valueType": inner(value) })
        }
        SqlType::Row(columns) => {
            let mut fields = Vec::new();
            for column in columns {
                let field_type = logical_type(&column.ty, column.nullable);
                fields.push(json!({ "name": column.name, "fieldType": field_type }));
            }
            json!({ "type": "ROW", "fields": fields })
        }
        SqlType::Variant => plain("VARIANT"),
        other => plain(&other.to_string()),
    };
    json["nullable"] = json!(nullable);
    json
}
