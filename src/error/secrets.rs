//! Which options are secrets, and SQL with those hidden.

use std::sync::LazyLock;

/// An option or a setting whose key holds one of these is a secret.
const SECRETS: &str = "password|secret|token|credential|authorization|apikey|api-key|account.key|auth-params|basic-auth|jaas.config|service-key|key.pem|keystore.key";

pub(crate) fn is_secret(key: &str, value: &str) -> bool {
    let has_login = value.split_once("://").is_some_and(|(_, rest)| {
        rest.split('/').next().is_some_and(|host| host.contains('@') && host.contains(':'))
    });
    let has_password = value.contains(':') && value.to_lowercase().contains("password=");
    has_login
        || has_password
        || key.starts_with("header.")
        || SECRETS.split('|').any(|secret| key.to_lowercase().contains(secret))
}

/// SQL with a star for each byte of a secret, so that every place stays where it was. It works on
/// the text, since a script that is quoted may well not parse.
pub(super) fn without_secrets(sql: &str) -> String {
    static SECRET: LazyLock<regex::Regex> = LazyLock::new(|| {
        let option = format!(r"(?:{SECRETS}|'header\.)[\w.-]*(?:'\s*=?|\s*=)\s*'((?:[^']|'')*)");
        let pattern = format!(r"(?i){option}|://([^\s/'@]*:[^\s/']*)@|[?&;]\w*password=([^&;']*)");
        regex::Regex::new(&pattern).expect("the pattern is valid")
    });
    let mut bytes = sql.as_bytes().to_vec();
    for found in SECRET.captures_iter(sql) {
        for secret in found.iter().skip(1).flatten() {
            bytes[secret.range()]
                .iter_mut()
                .filter(|byte| **byte != b'\n')
                .for_each(|byte| *byte = b'*');
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Likewise, but only within hints, so that the query means what it meant.
pub(crate) fn without_secrets_in_hints(sql: &str) -> String {
    static HINT: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"(?s)/\*\+.*?\*/").expect("the pattern is valid"));
    HINT.replace_all(sql, |hint: &regex::Captures| without_secrets(&hint[0])).into_owned()
}
