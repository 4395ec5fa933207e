//! The broker of a test: librdkafka's mock, or with `KAFKA_PORT` the one of `tests/kafka/broker.sh`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::harness::eventually;

/// Tests share the real broker, so one that restarts it waits for the others.
static REAL: RwLock<()> = RwLock::new(());

pub struct Cluster {
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
    pub servers: String,
    shared: Option<RwLockReadGuard<'static, ()>>,
}

impl Cluster {
    pub fn new() -> Cluster {
        let shared = Some(REAL.read().unwrap_or_else(PoisonError::into_inner));
        match std::env::var("KAFKA_PORT") {
            Ok(port) => Cluster { mock: None, servers: format!("127.0.0.1:{port}"), shared },
            Err(_) => {
                let mock = MockCluster::new(1).unwrap();
                Cluster { servers: mock.bootstrap_servers(), mock: Some(mock), shared: None }
            }
        }
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::from_iter([("bootstrap.servers".to_owned(), self.servers.clone())])
    }

    pub fn new_name() -> String {
        format!("topic-{}", fastrand::u64(..))
    }

    pub fn topic(&self, partitions: i32) -> String {
        let name = Self::new_name();
        self.create(&name, partitions);
        name
    }

    pub fn create(&self, name: &str, partitions: i32) {
        if let Some(mock) = &self.mock {
            return mock.create_topic(name, partitions, 1).unwrap();
        }
        let admin: AdminClient<DefaultClientContext> = self.config().create().unwrap();
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let mut created = Box::pin(admin.create_topics([&topic], &AdminOptions::new()));
        eventually(|| match created.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(results) => results.unwrap()[0].is_ok(),
            Poll::Pending => false,
        });
        let all = || admin.inner().fetch_metadata(None, Duration::from_secs(30)).unwrap();
        eventually(|| all().topics().iter().any(|topic| topic.name() == name));
    }

    /// Sends each value to its partition.
    pub fn send(&self, topic: &str, records: &[(i32, &str)]) {
        self.send_compressed(topic, "none", records);
    }

    pub fn send_compressed(&self, topic: &str, codec: &str, records: &[(i32, &str)]) {
        let mut config = self.config();
        let config = config.set("compression.type", codec).set("enable.idempotence", "true");
        let producer: BaseProducer = config.create().unwrap();
        for (partition, value) in records {
            producer
                .send(BaseRecord::<(), _>::to(topic).partition(*partition).payload(*value))
                .unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    /// Declares a table on a topic. `options` has a comma before each.
    pub fn table(&self, name: &str, columns: &str, topic: &str, options: &str) -> String {
        format!(
            "CREATE TABLE {name} ({columns}) WITH ('connector' = 'kafka', 'topic' = '{topic}',
             'properties.bootstrap.servers' = '{}' {options});\n",
            self.servers
        )
    }

    /// Runs `test` with the broker to itself, and with a switch that takes that away or brings it back.
    pub fn alone(mut self, test: impl FnOnce(&Cluster, &dyn Fn(bool))) {
        let _alone = self.shared.take().map(drop).map(|()| REAL.write());
        test(&self, &|is_up| match &self.mock {
            Some(mock) if is_up => mock.broker_up(1).unwrap(),
            Some(mock) => mock.broker_down(1).unwrap(),
            None => {
                let mut script =
                    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/broker.sh"));
                let port = self.servers.rsplit(':').next().unwrap();
                assert!(
                    script
                        .args([if is_up { "start" } else { "stop" }, port])
                        .status()
                        .unwrap()
                        .success()
                );
            }
        });
    }
}

/// Starts a stand-in for a schema registry, which wants the login `user:registry-secret`, and gives
/// its address.
pub fn registry() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut schemas: Vec<String> = Vec::new();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> = stream
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|it| !it.is_empty())
                .collect();
            let length = head
                .iter()
                .find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut body = String::new();
            stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
            let path = head[0].split(' ').nth(1).unwrap();
            let (status, answer) = match path.strip_prefix("/schemas/ids/") {
                _ if !head.iter().any(|it| it.ends_with("Basic dXNlcjpyZWdpc3RyeS1zZWNyZXQ=")) => {
                    (401, String::new())
                }
                Some(id) => schemas
                    .get(id.parse::<usize>().unwrap())
                    .map_or((404, String::new()), |it| (200, it.clone())),
                None => {
                    assert!(path.ends_with("-value/versions"), "{path}");
                    schemas.push(body);
                    (200, format!(r#"{{"id": {}}}"#, schemas.len() - 1))
                }
            };
            let length = answer.len();
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{answer}").unwrap();
        }
    });
    format!("http://{address}")
}
