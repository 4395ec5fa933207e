//! Completes a word of SQL, for the prompt and for the gateway's clients.

use std::collections::BTreeSet;

const KEYWORDS: &str = "ALTER ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST COUNT CREATE CROSS CUMULATE \
    DATABASES DATE DECIMAL DEFINE DESC DESCRIBE DESCRIPTOR DISTINCT DOUBLE DROP ELSE END ENFORCED EXCEPT EXECUTE \
    EXISTS EXPLAIN FOR FROM FULL FUNCTIONS GROUP HAVING HELP HOP HOUR INSERT INT INTERSECT INTERVAL INTO JOB JOBS \
    JOIN KEY LATERAL LEFT LIKE LIMIT MATCH_RECOGNIZE MEASURES METADATA MINUTE NOT NULL ON OR ORDER OVER OVERWRITE \
    PARTITION PATTERN PRIMARY PROCTIME QUIT RESET RIGHT ROW_NUMBER SECOND SELECT SESSION SET SHOW STATEMENT STOP \
    STRING SUM SYSTEM_TIME TABLE TABLES TEMPORARY THEN TIMESTAMP TIMESTAMP_LTZ TUMBLE UNION UNNEST USE VALUES VIEW \
    WATERMARK WHEN WHERE WITH WITHIN";

const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

/// Empty if `text` does not end within a word.
pub fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len()..]
}

/// The names and the keywords that begin with `typed`, in order. Keywords take its letter case.
pub fn candidates(typed: &str, names: &[String]) -> Vec<String> {
    let mut all: BTreeSet<String> = names.iter().cloned().collect();
    all.extend(WINDOW_COLUMNS.map(String::from));
    if typed.contains(char::is_lowercase) {
        all.extend(KEYWORDS.split_whitespace().map(str::to_lowercase));
    } else if !typed.is_empty() {
        all.extend(KEYWORDS.split_whitespace().map(str::to_owned));
    }
    all.into_iter().filter(|word| word.starts_with(typed)).collect()
}
