//! Asks a table for the rows of some keys, on threads of its own.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use super::keys::KeyColumn;
use super::scan::Table;
use super::{Jdbc, Selection};
use crate::connectors::database::Connection;
use crate::connectors::database::cells::Cells;
use crate::connectors::database::link::{Link, Retries, Voice, VoiceOwner};
use crate::connectors::database::params;
use crate::connectors::{CachePolicy, Fetcher, Lookup, LookupRequest, spawn};
use crate::error::Result;
use crate::formats::Options;
use crate::sync::lock;
use crate::types::Batch;

/// How many batches of keys are asked for at once.
const CONNECTIONS: usize = 4;

pub(super) fn configure_cache(options: &mut Options) -> Result<Option<CachePolicy>> {
    let is_partial = options.choice("lookup.cache", &[("none", false), ("partial", true)])?;
    // Flink's first options for it, which need no `lookup.cache`.
    let (old_rows, old_ttl) = (
        options.number("lookup.cache.max-rows", -1, i64::MAX)?,
        options.millis("lookup.cache.ttl")?,
    );
    let old_misses = options.flag("lookup.cache.caching-missing-key", true)?;
    let policy = CachePolicy {
        most_rows: options.number("lookup.partial-cache.max-rows", 1, usize::MAX)?,
        after_write: options.millis("lookup.partial-cache.expire-after-write")?,
        after_access: options.millis("lookup.partial-cache.expire-after-access")?,
        keeps_misses: options.flag("lookup.partial-cache.cache-missing-key", true)?,
    };
    match (is_partial, old_rows) {
        (Some(true), _)
            if policy.most_rows.is_none()
                && policy.after_write.or(policy.after_access).is_none() =>
        {
            Err(options
                .error("lookup.cache", "the cache would grow for ever")
                .help("set 'lookup.partial-cache.max-rows' or a time of expiry"))
        }
        (Some(true), _) => Ok(Some(policy)),
        (_, Some(rows @ 1..)) => Ok(Some(CachePolicy {
            most_rows: Some(rows as usize),
            after_write: old_ttl.or(Some(10_000)),
            after_access: None,
            keeps_misses: old_misses,
        })),
        _ => Ok(None),
    }
}

impl Lookup for Table {
    fn cache(&self) -> Option<CachePolicy> {
        self.0.cache
    }

    fn open(&self, request: LookupRequest) -> Box<dyn Fetcher> {
        let (questions, waiting) = mpsc::channel();
        let owner = VoiceOwner(Voice::new(&request.console));
        let mut retries = Retries::new(owner.0.clone());
        (retries.is_stopping, retries.most) = (request.is_stopping, self.0.lookup_retries);
        let asker = Asker {
            table: Arc::clone(&self.0),
            columns: request.columns,
            keys: request.keys,
            retries,
            waiting: Mutex::new(waiting),
        };
        Box::new(Pool { questions, asker: Arc::new(asker), threads: 0, _owner: owner })
    }
}

struct Question {
    keys: Batch,
    answer: Sender<Result<Batch>>,
}

struct Pool {
    /// The threads end when it is dropped.
    questions: Sender<Question>,
    asker: Arc<Asker>,
    threads: usize,
    _owner: VoiceOwner,
}

impl Fetcher for Pool {
    fn ask(&mut self, keys: Batch) -> Result<Receiver<Result<Batch>>> {
        if self.threads < CONNECTIONS {
            let asker = Arc::clone(&self.asker);
            spawn("lookup", move || asker.work())?;
            self.threads += 1;
        }
        let (answer, answered) = mpsc::channel();
        self.questions.send(Question { keys, answer }).expect("the pool holds the other end");
        Ok(answered)
    }
}

struct Asker {
    table: Arc<Jdbc>,
    columns: Vec<usize>,
    keys: Vec<usize>,
    retries: Retries,
    waiting: Mutex<Receiver<Question>>,
}

/// The query of one connection.
struct Query {
    selection: Selection,
    table: String,
    keys: Vec<KeyColumn>,
}

impl Asker {
    fn work(&self) {
        let (mut link, mut query) = (Link::new(&self.table.address, self.retries.clone()), None);
        let next_question = || lock(&self.waiting).recv();
        while let Ok(Question { keys, answer }) = next_question() {
            let rows = link.persist(|connection, is_new| {
                let query = match query.take() {
                    Some(known) if !is_new => query.insert(known),
                    _ => query.insert(self.prepare(connection)?),
                };
                self.fetch(connection, query, &keys)
            });
            if answer
                .send(rows.map_err(|error| {
                    error.context(format!("cannot look rows up in table `{}`", self.table.own_name))
                }))
                .is_err()
            {
                return;
            }
        }
    }

    fn prepare(&self, connection: &mut dyn Connection) -> Result<Query> {
        let (table, dialect) = (&self.table, self.table.address.dialect);
        let described = connection.find(&table.name, &table.address)?;
        let mut keys = Vec::new();
        for field in self.keys.iter().map(|&key| &table.fields[key]) {
            keys.push(KeyColumn::new(described.readable(field)?, &field.ty, dialect));
        }
        Ok(Query {
            selection: table.select(&described, &self.columns)?,
            table: described.name.quoted(dialect),
            keys,
        })
    }

    fn fetch(&self, connection: &mut dyn Connection, query: &Query, keys: &Batch) -> Result<Batch> {
        let (Query { selection, table, keys: columns }, width) = (query, query.keys.len());
        let kinds: Vec<_> = columns.iter().map(|it| it.column.kind.clone()).collect();
        let mut possible = Vec::new();
        for key in params::of_rows(keys, &kinds, &self.table.zone).chunks_mut(width) {
            key.iter_mut().zip(columns).for_each(|(param, column)| column.adapt(param));
            if key.iter().zip(columns).all(|(param, it)| param.is_possible_in(&it.column)) {
                possible.extend_from_slice(key);
            }
        }
        // The last key is repeated, so that one statement of a size that has been prepared takes them all.
        while !possible.is_empty() && !(possible.len() / width).is_power_of_two() {
            possible.extend_from_within(possible.len() - width..);
        }
        let mut cells = Cells::default();
        if !possible.is_empty() {
            let compared: Vec<_> = columns.iter().map(|it| it.expression.clone()).collect();
            let condition = self.table.address.dialect.is_among(&compared, possible.len() / width);
            let sql =
                format!("SELECT {} FROM {table} WHERE {condition}", selection.names.join(", "));
            connection.query(&sql, &possible, &mut cells, &mut |_| Ok(()))?;
        }
        selection.decoder.batch(&cells, selection.names.len())
    }
}
