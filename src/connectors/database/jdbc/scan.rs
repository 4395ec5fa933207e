//! Reads a table once, in one query for each of its ranges.
//!
//! A job that can be resumed reads in the order of the database's primary key, and saves the last key that it has had.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, Mutex};

use super::{Jdbc, Selection};
use crate::connectors::database::Connection;
use crate::connectors::database::address::Dialect;
use crate::connectors::database::cells::{CHUNK_BYTES, Cell, Cells};
use crate::connectors::database::decode::Decoder;
use crate::connectors::database::link::{Link, Retries, Voice, VoiceOwner, abandoned};
use crate::connectors::database::params::Param;
use crate::connectors::database::schema::{Described, Kind};
use crate::connectors::{
    Chunk, Decoded, Lookup, Opened, Partition, Provenance, Readiness, Request, Source, Start,
    Waker, spawn,
};
use crate::error::{Error, Result};
use crate::formats::{Bounds, Options};
use crate::sync::lock;
use crate::types::{DataType, Value, calendar};

/// How many ranges are read at once, and how many chunks of each may wait.
const MOST_CONNECTIONS: usize = 4;
const BACKLOG: usize = 8;

/// `scan.partition.*`. As in Flink, both bounds are included, and the rows outside them are not read.
pub(super) struct Ranges {
    column: String,
    bounds: Vec<[i64; 2]>,
}

impl Ranges {
    pub fn configure(options: &mut Options) -> Result<Option<Ranges>> {
        let keys = ["column", "num", "lower-bound", "upper-bound"]
            .map(|it| format!("scan.partition.{it}"));
        if keys.iter().all(|key| options.text(key).is_none()) {
            return Ok(None);
        }
        keys.iter().try_for_each(|key| options.required(key).map(drop))?;
        let count = options.number(&keys[1], 1, 10_000_i128)?.unwrap_or(1);
        let lower = options.number(&keys[2], i64::MIN, i64::MAX)?.unwrap_or(0);
        let upper = options.number(&keys[3], lower, i64::MAX)?.unwrap_or(0);
        let values = i128::from(upper) - i128::from(lower) + 1;
        let start = |range: i128| i128::from(lower) + values * range / count.min(values);
        let bounds = (0..count.min(values))
            .map(|range| [start(range) as i64, (start(range + 1) - 1) as i64]);
        Ok(Some(Ranges {
            column: options.required(&keys[0])?.to_owned(),
            bounds: bounds.collect(),
        }))
    }
}

pub(super) struct Table(pub Arc<Jdbc>);

impl Source for Table {
    fn is_bounded(&self) -> bool {
        true
    }

    fn can_be_replaced(&self) -> bool {
        true
    }

    fn has_history(&self) -> bool {
        false
    }

    fn provenance(&self) -> Provenance {
        let ranges = self
            .0
            .ranges
            .as_ref()
            .map(|it| format!(" in {} ranges of {}", it.bounds.len(), it.column));
        Provenance::new("a database's table", self.0.place() + &ranges.unwrap_or_default())
    }

    fn lookup(&self) -> Option<Arc<dyn Lookup>> {
        Some(Arc::new(Table(Arc::clone(&self.0))))
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let (table, voice) = (&self.0, Voice::new(request.console));
        let owner = Arc::new(VoiceOwner(voice.clone()));
        let ranges = table
            .ranges
            .as_ref()
            .map_or(vec![None], |it| it.bounds.iter().copied().map(Some).collect());
        let (mut opened, mut tasks) = (Opened::default(), VecDeque::new());
        for range in ranges {
            let key =
                range.map_or("all".to_owned(), |[lower, upper]| format!("{lower} to {upper}"));
            let saved =
                request.saved.and_then(|saved| saved.partitions.iter().find(|it| it.key == key));
            let saved = saved.filter(|it| it.offset > Some(0) && !request.rereads);
            let last_key =
                saved.and_then(|it| postcard::from_bytes(&it.fingerprint).ok()).unwrap_or_default();
            let reached = Reached { rows: saved.and_then(|it| it.offset).unwrap_or(0), last_key };
            let (sender, pieces) = mpsc::sync_channel(BACKLOG);
            if (request.start)(&key) != Start::Never {
                tasks.push_back(Task { range, reached: reached.clone(), sender });
            }
            let name = format!("table {}", table.own_name)
                + &range.map_or(String::new(), |_| format!(" from {key}"));
            opened.partitions.push(Box::new(Reader {
                name,
                key,
                pieces,
                next: None,
                reached,
                has_ended: false,
                _owner: Arc::clone(&owner),
            }));
        }
        let threads = tasks.len().min(MOST_CONNECTIONS);
        let scan = Arc::new(Scan {
            table: Arc::clone(table),
            columns: request.columns.to_vec(),
            bounds: request.bounds.to_vec(),
            is_ordered: request.is_resumable,
            sets_aside: request.rejects,
            waker: Arc::clone(request.waker),
            tasks: Mutex::new(tasks),
        });
        for _ in 0..threads {
            let (scan, voice) = (Arc::clone(&scan), voice.clone());
            spawn("database", move || scan.work(voice))?;
        }
        Ok(opened)
    }
}

/// How far a range has been read.
#[derive(Clone)]
struct Reached {
    rows: u64,
    /// Empty unless the rows come in the order of a key.
    last_key: Vec<Param>,
}

struct Task {
    range: Option<[i64; 2]>,
    reached: Reached,
    sender: SyncSender<Result<Option<Piece>>>,
}

/// What the rows of one query have.
struct Layout {
    width: usize,
    decoder: Decoder,
    /// Those of the last columns, by which the rows are sorted.
    key: Vec<Kind>,
    sets_aside: bool,
}

struct Piece {
    cells: Cells,
    layout: Arc<Layout>,
}

impl Chunk for Piece {
    fn decode(self: Box<Self>) -> Decoded {
        self.layout.decoder.rows(&self.cells, self.layout.width, self.layout.sets_aside)
    }
}

impl Reached {
    fn pass(&mut self, Piece { cells, layout }: &Piece) {
        let key = layout.key.iter().zip(cells.len() - layout.key.len()..);
        self.last_key = key.map(|(kind, number)| key_param(cells.get(number), kind)).collect();
        self.rows += (cells.len() / layout.width) as u64;
    }
}

/// What the threads of a scan share.
struct Scan {
    table: Arc<Jdbc>,
    columns: Vec<usize>,
    bounds: Vec<Bounds>,
    is_ordered: bool,
    sets_aside: bool,
    waker: Waker,
    tasks: Mutex<VecDeque<Task>>,
}

/// What a query's rows must fulfil.
struct Conditions {
    dialect: Dialect,
    texts: Vec<String>,
    params: Vec<Param>,
}

impl Conditions {
    fn compare(&mut self, column: &str, operator: &str, param: Param) {
        self.params.push(param);
        self.texts.push(format!(
            "{} {operator} {}",
            self.dialect.quote(column),
            self.dialect.placeholder(self.params.len())
        ));
    }
}

impl Scan {
    fn work(&self, voice: Voice) {
        let mut link = Link::new(&self.table.address, Retries::new(voice));
        let next_task = || lock(&self.tasks).pop_front();
        while let Some(mut task) = next_task() {
            let outcome = link.persist(|connection, _| self.read(connection, &mut task));
            let has_failed = outcome.is_err();
            let is_wanted = task.sender.send(outcome.map(|()| None)).is_ok();
            (self.waker)();
            if has_failed || !is_wanted {
                return;
            }
        }
    }

    fn read(&self, connection: &mut dyn Connection, task: &mut Task) -> Result<()> {
        let (table, dialect) = (&self.table, self.table.address.dialect);
        let described = connection.find(&table.name, &table.address)?;
        let Selection { mut names, decoder } = table.select(&described, &self.columns)?;
        let mut conditions = self.conditions(&described, task.range)?;
        let key: Vec<_> =
            described.primary_key.iter().map(|&place| &described.columns[place]).collect();
        let key = if self.is_ordered && key.iter().all(|column| is_orderly(&column.kind)) {
            key
        } else {
            Vec::new()
        };
        let key_names: Vec<_> = key.iter().map(|column| dialect.quote(&column.name)).collect();
        if task.reached.rows > 0 {
            if key.is_empty() || key.len() != task.reached.last_key.len() {
                let cause = if self.is_ordered {
                    "it has no primary key of numbers, times or text"
                } else {
                    "the job has no state folder"
                };
                return Err(Error::outside(format!(
                    "the scan of `{}` was cut short, and cannot go on since {cause}",
                    table.name
                ))
                .or_start_anew());
            }
            let tuple = dialect.tuples(conditions.params.len(), 1, key.len());
            conditions.texts.push(format!("({}) > {tuple}", key_names.join(", ")));
            conditions.params.extend(task.reached.last_key.iter().cloned());
        }
        names.extend(key_names.iter().cloned());
        let mut sql =
            format!("SELECT {} FROM {}", names.join(", "), described.name.quoted(dialect));
        for (keyword, list, separator) in
            [("WHERE", &conditions.texts, " AND "), ("ORDER BY", &key_names, ", ")]
        {
            if !list.is_empty() {
                sql += &format!(" {keyword} {}", list.join(separator));
            }
        }

        let key = key.iter().map(|column| column.kind.clone()).collect();
        let layout =
            Arc::new(Layout { width: names.len(), decoder, key, sets_aside: self.sets_aside });
        let mut hand_over = |cells: &mut Cells| {
            let piece = Piece { cells: std::mem::take(cells), layout: Arc::clone(&layout) };
            task.reached.pass(&piece);
            task.sender.send(Ok(Some(piece))).map_err(|_| abandoned())?;
            (self.waker)();
            Ok(())
        };
        let mut cells = Cells::default();
        connection.scan(&sql, &conditions.params, &mut cells, &mut |cells| {
            if cells.size() < CHUNK_BYTES { Ok(()) } else { hand_over(cells) }
        })?;
        if cells.len() > 0 { hand_over(&mut cells) } else { Ok(()) }
    }

    fn conditions(&self, described: &Described, range: Option<[i64; 2]>) -> Result<Conditions> {
        let mut conditions = Conditions {
            dialect: self.table.address.dialect,
            texts: Vec::new(),
            params: Vec::new(),
        };
        if let Some((ranges, [lower, upper])) = self.table.ranges.as_ref().zip(range) {
            let column = &described.columns[described.place(&ranges.column)?];
            if !matches!(
                column.kind,
                Kind::Integer { .. } | Kind::Any(_) | Kind::Decimal(Some((_, 0)))
            ) {
                return Err(Error::sql(format!(
                    "'scan.partition.column' must hold whole numbers, and `{}` is {}",
                    column.name, column.type_name
                )));
            }
            // Postgres would take the bounds to be of the column's type, which they may pass.
            let cast = if conditions.dialect == Dialect::Postgres { "::bigint" } else { "" };
            let [first, second] =
                [1, 2].map(|number| conditions.dialect.placeholder(number) + cast);
            conditions.texts.push(format!(
                "{} BETWEEN {first} AND {second}",
                conditions.dialect.quote(&column.name)
            ));
            conditions.params = vec![Param::Int(lower), Param::Int(upper)];
        }
        for Bounds { column, least, greatest } in &self.bounds {
            let field = &self.table.fields[*column];
            let column = described.readable(field)?;
            let mut greatest = greatest.clone();
            // The query's own filter has the last word, so the database must only keep all that this keeps.
            let is_exact = match (&column.kind, &field.ty) {
                (Kind::Integer { .. }, ty) => ty.is_integer(),
                (Kind::Decimal(_), DataType::Decimal(..)) | (Kind::Date, DataType::Date) => true,
                (Kind::Timestamp(_), DataType::Timestamp(_))
                | (Kind::Instant(_), DataType::TimestampLtz(_)) => {
                    // The column may have more digits than are read of it.
                    if let Value::Timestamp(nanos) = &mut greatest {
                        *nanos += calendar::from_millis(1000);
                    }
                    true
                }
                (Kind::Any(declared), ty) => {
                    matches!(**declared, Kind::Integer { .. }) && ty.is_integer()
                }
                // A collation has an order of its own.
                (Kind::Text | Kind::Uuid, ty) => ty.is_text() && *least == greatest,
                _ => false,
            };
            let limits = if *least == greatest {
                vec![("=", least)]
            } else {
                vec![(">=", least), ("<=", &greatest)]
            };
            if !is_exact {
                continue;
            }
            for (operator, value) in limits {
                let param = Param::of(value, &field.ty, &column.kind, &self.table.zone);
                if param.is_possible_in(column) {
                    conditions.compare(&column.name, operator, param);
                }
            }
        }
        Ok(conditions)
    }
}

/// Whether the database compares the text of a value as it sorts the value.
fn is_orderly(kind: &Kind) -> bool {
    match kind {
        Kind::Any(declared) => matches!(**declared, Kind::Integer { .. } | Kind::Text),
        _ => matches!(
            kind,
            Kind::Integer { .. }
                | Kind::Decimal(_)
                | Kind::Text
                | Kind::Uuid
                | Kind::Date
                | Kind::Timestamp(_)
                | Kind::Instant(_)
        ),
    }
}

fn key_param(cell: Cell, kind: &Kind) -> Param {
    let Cell::Bytes(bytes) = cell else { return Param::Null };
    let text = String::from_utf8_lossy(bytes);
    match (text.parse(), kind) {
        (Ok(number), Kind::Integer { .. }) => Param::Int(number),
        _ => Param::Text(text.into_owned()),
    }
}

struct Reader {
    name: String,
    key: String,
    /// None stands for the end.
    pieces: Receiver<Result<Option<Piece>>>,
    next: Option<Result<Piece>>,
    reached: Reached,
    has_ended: bool,
    _owner: Arc<VoiceOwner>,
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn key(&self) -> String {
        self.key.clone()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn readiness(&mut self) -> Readiness {
        if self.next.is_none() && !self.has_ended {
            match self.pieces.try_recv() {
                Ok(piece) => self.next = piece.transpose(),
                Err(TryRecvError::Empty) => return Readiness::Fetching,
                Err(TryRecvError::Disconnected) => {
                    self.next = Some(Err(Error::internal("a scan has lost its thread")))
                }
            }
            self.has_ended = self.next.is_none();
        }
        if self.has_ended { Readiness::Ended } else { Readiness::Ready }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        self.readiness();
        let Some(mut piece) = self.next.take().transpose()? else { return Ok(None) };
        let most_cells = most_records.map(|rows| rows.saturating_mul(piece.layout.width));
        if let Some(most) = most_cells.filter(|&most| most < piece.cells.len()) {
            self.next = Some(Ok(Piece {
                cells: piece.cells.split_off(most),
                layout: Arc::clone(&piece.layout),
            }));
        }
        self.reached.pass(&piece);
        Ok(Some(Box::new(piece)))
    }

    fn has_backlog(&mut self) -> bool {
        self.readiness() != Readiness::Ended
    }

    fn offset(&self) -> Option<u64> {
        Some(self.reached.rows)
    }

    fn fingerprint(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.reached.last_key).expect("values can be encoded")
    }

    /// It has been opened there.
    fn resume(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn check_fingerprint(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}
