//! The options `properties.*`, which are written for Kafka's Java client, as librdkafka takes them.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use crate::error::{Error, Result, is_secret};
use crate::formats::Options;

/// Those with another name in librdkafka.
const RENAMED: [(&str, &str); 7] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

/// Those that only tune the Java client, or that the engine decides.
const IGNORED: &str = "buffer.memory client.id.prefix commit.offsets.on.checkpoint \
    auto.commit.interval.ms default.api.timeout.ms enable.auto.commit key.deserializer key.serializer \
    max.block.ms max.poll.records partition.assignment.strategy partition.discovery.interval.ms \
    register.consumer.metrics register.producer.metrics ssl.enabled.protocols ssl.protocol \
    value.deserializer value.serializer";

pub(super) struct Properties {
    pub servers: String,
    pub group: Option<String>,
    /// Whether a group without offsets starts at the end.
    pub resets_to_latest: bool,
    translated: BTreeMap<String, String>,
    trust_store: Option<Store>,
    /// Only its type is checked, since librdkafka reads it by itself.
    key_store: Option<Store>,
}

struct Store {
    path: String,
    password: String,
}

impl Properties {
    pub fn configure(options: &mut Options) -> Result<Properties> {
        let servers = options.required("properties.bootstrap.servers")?.to_owned();
        let resets = [("earliest", false), ("latest", true), ("none", false)];
        let resets_to_latest =
            options.choice("properties.auto.offset.reset", &resets)? == Some(true);
        let mut given: BTreeMap<_, _> = options.all_under("properties.").into_iter().collect();
        given.remove("auto.offset.reset");
        let mut translated = BTreeMap::new();
        let mut store = |kind: &str, as_pem: &[&str]| {
            let mut take = |part: &str| given.remove(&*format!("ssl.{kind}.{part}"));
            let (ty, password, path) =
                (take("type"), take("password").unwrap_or_default(), take("location")?);
            if ty.is_some_and(|ty| ty.eq_ignore_ascii_case("PEM")) {
                translated.extend(as_pem.iter().map(|&key| (key.to_owned(), path.to_owned())));
                return None;
            }
            Some(Store { path: path.to_owned(), password: password.to_owned() })
        };
        let trust_store = store("truststore", &["ssl.ca.location"]);
        let key_store = store("keystore", &["ssl.certificate.location", "ssl.key.location"]);
        if let Some(login) = given.remove("sasl.jaas.config") {
            translated.extend(
                jaas(login).map_err(|why| options.error("properties.sasl.jaas.config", why))?,
            );
        }
        for (key, value) in given {
            let option = format!("properties.{key}");
            let name = RENAMED.iter().find(|(java, _)| *java == key).map_or(key, |(_, ours)| ours);
            let value = match key {
                "ssl.endpoint.identification.algorithm" if value.is_empty() => "none",
                _ if IGNORED.split_whitespace().any(|ignored| ignored == key) => {
                    options.tuning(&[&option]);
                    continue;
                }
                _ => value,
            };
            match ClientConfig::new().set(name, value).create_native_config() {
                Ok(_) => _ = translated.insert(name.to_owned(), value.to_owned()),
                // The Java client passes over what it does not know, too.
                Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                    options.note(format!(
                        "the Kafka client does not know '{option}', so it has no effect"
                    ));
                }
                Err(KafkaError::ClientConfig(_, why, ..)) if !is_secret(key, value) => {
                    return Err(options
                        .error(&option, format!("the Kafka client refuses '{option}': {why}")));
                }
                Err(_) => {
                    return Err(
                        options.error(&option, format!("the Kafka client refuses '{option}'"))
                    );
                }
            }
        }
        let group = translated.remove("group.id");
        Ok(Properties { servers, group, resets_to_latest, translated, trust_store, key_store })
    }

    /// With `defaults` for what the user has not set. This is when the stores are read.
    pub fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Emerg);
        config.set("client.id", "plimsoll").set("reconnect.backoff.max.ms", "1000");
        defaults.iter().for_each(|(key, value)| _ = config.set(*key, *value));
        self.translated.iter().for_each(|(key, value)| _ = config.set(key, value));
        if let Some(store) = &self.trust_store {
            config.set("ssl.ca.pem", store.certificates()?);
        }
        if let Some(store) = &self.key_store {
            store.open()?;
            config
                .set("ssl.keystore.location", &store.path)
                .set("ssl.keystore.password", &store.password);
        }
        Ok(config)
    }
}

impl Store {
    fn open(&self) -> Result<openssl::pkcs12::ParsedPkcs12_2> {
        let path = &self.path;
        let bytes = std::fs::read(path)
            .map_err(|cause| Error::io(format!("cannot read {path}"), &cause))?;
        if bytes.starts_with(b"\xFE\xED\xFE\xED") {
            return Err(Error::outside(format!("{path} is a JKS store, which only Java reads")).help(format!(
                "convert it, and name the new file: keytool -importkeystore -srckeystore {path} \
                 -srcstoretype JKS -destkeystore {path}.p12 -deststoretype PKCS12"
            )));
        }
        let store = openssl::pkcs12::Pkcs12::from_der(&bytes);
        let store = store.map_err(|_| {
            Error::outside(format!("{path} is no PKCS12 store"))
                .help("for a PEM file, set the store's type to 'PEM'")
        })?;
        store.parse2(&self.password).map_err(|_| {
            Error::outside(format!("cannot open the store {path}")).help("check its password")
        })
    }

    /// As PEM, which is all that librdkafka trusts.
    fn certificates(&self) -> Result<String> {
        let store = self.open()?;
        let all = store.cert.into_iter().chain(store.ca.into_iter().flatten());
        let pem: Vec<u8> =
            all.filter_map(|certificate| certificate.to_pem().ok()).flatten().collect();
        match pem.is_empty() {
            true => Err(Error::outside(format!("the store {} has no certificate", self.path))),
            false => Ok(String::from_utf8_lossy(&pem).into_owned()),
        }
    }
}

/// The name and the password of a login such as `..PlainLoginModule required username="a" password="b";`.
fn jaas(login: &str) -> Result<[(String, String); 2], &'static str> {
    let module = login.split_whitespace().next().unwrap_or_default();
    if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
        return Err("of JAAS logins, only PlainLoginModule and ScramLoginModule are supported");
    }
    let pair = regex::Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))"#);
    let (pair, escape) =
        pair.ok().zip(regex::Regex::new(r"\\(.)").ok()).expect("the patterns are valid");
    let find = |key: &str| {
        let found = pair.captures_iter(login).find(|found| &found[1] == key)?;
        let value = found.iter().skip(2).flatten().next()?.as_str();
        Some((format!("sasl.{key}"), escape.replace_all(value, "$1").into_owned()))
    };
    let login = find("username").zip(find("password"));
    login
        .map(Into::into)
        .ok_or("the JAAS login needs a username and a password, each in double quotes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jaas_login_gives_its_name_and_password() {
        let login = r#"org.apache.kafka.common.security.scram.ScramLoginModule required
            password = "a \"b\"; username=c" username=alice;"#;
        assert_eq!(jaas(login).unwrap().map(|(_, value)| value), ["alice", r#"a "b"; username=c"#]);
        assert!(jaas("com.sun.security.auth.module.Krb5LoginModule required;").is_err());
    }
}
