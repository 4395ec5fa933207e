//! Connectors and formats together, driven as the engine drives them.

mod csv;
mod files;
mod json;
mod live;
mod options;

use std::path::Path;

use super::*;
use crate::formats::{self, write_change};
use crate::types::{Batch, Value};

use DataType::{BigInt, Int};

const STRING: DataType = DataType::STRING;

type Pairs<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Default)]
struct Table {
    span: Span,
    options: Vec<Property>,
    physical: Vec<Field>,
    metadata: Vec<(Name, DataType)>,
    partitioned_by: Vec<String>,
    /// Whether [`Table::parse`] sets unreadable records aside.
    rejects: bool,
}

static ZONE: std::sync::LazyLock<Zone> =
    std::sync::LazyLock::new(|| Zone::parse("+02:00").unwrap());

impl Table {
    fn new(columns: &[(&str, DataType)], options: Pairs) -> Table {
        let physical = columns.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect();
        Table { physical, ..Table::default() }.with(options)
    }

    fn with(&self, options: Pairs) -> Table {
        let mut table = self.clone();
        for &(key, value) in options {
            table.options.push(Property {
                key: key.into(),
                value: value.into(),
                span: Span::default(),
            });
        }
        table
    }

    fn at(&self, path: &Path) -> Table {
        self.with(&[("connector", "filesystem"), ("path", path.to_str().unwrap())])
    }

    fn with_metadata(mut self, key: &str, ty: DataType) -> Table {
        self.metadata.push((Name { text: key.into(), span: Span::default() }, ty));
        self
    }

    fn spec(&self) -> TableSpec<'_> {
        let Table { span, options, physical, metadata, partitioned_by, .. } = self;
        static LOG: std::sync::LazyLock<Arc<Log>> = std::sync::LazyLock::new(Arc::default);
        static S3: std::sync::LazyLock<S3Settings> = std::sync::LazyLock::new(S3Settings::default);
        TableSpec {
            name: "t",
            span,
            options,
            physical,
            metadata,
            persisted: &[],
            primary_key: &[],
            partitioned_by,
            has_watermark: false,
            log: &LOG,
            stored: None,
            zone: &ZONE,
            s3: &S3,
            batch_mode: false,
            idle_timeout: None,
            watermark_interval: None,
        }
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.physical.len() + self.metadata.len()).collect()
    }

    fn open(&self, columns: &[usize]) -> Result<Vec<Box<dyn Partition>>> {
        let (source, _) = source(&self.spec(), &mut Vec::new())?;
        Request::plain(columns, |request| Ok(source.open(request)?.partitions))
    }

    /// What every partition holds, in the form of [`Transcript`].
    fn read_columns(&self, columns: &[usize], most_records: Option<usize>) -> String {
        let read = |mut partition: Box<dyn Partition>| {
            let mut transcript = Transcript::default();
            while partition.readiness() != Readiness::Ended {
                partition
                    .next_chunk(most_records)
                    .unwrap()
                    .into_iter()
                    .for_each(|x| transcript.add(x));
            }
            transcript.finish()
        };
        match self.open(columns) {
            Ok(partitions) => partitions.into_iter().map(read).collect::<Vec<_>>().join(" | "),
            Err(error) => error.to_string(),
        }
    }

    fn read(&self) -> String {
        self.read_columns(&self.all_columns(), None)
    }

    /// Reads `bytes` whole, and checks that the result is the same however they are cut.
    fn parse(&self, bytes: impl AsRef<[u8]>) -> String {
        let whole = self.parse_in_pieces(bytes.as_ref(), usize::MAX, None);
        for (size, most_records) in
            [(usize::MAX, Some(1)), (usize::MAX, Some(2)), (1, None), (7, None)]
        {
            let cut = self.parse_in_pieces(bytes.as_ref(), size, most_records);
            assert_eq!(cut, whole, "{size}, {most_records:?}: {}", bytes.as_ref().escape_ascii());
        }
        whole
    }

    fn assembler(&self) -> Arc<records::Assembler> {
        let format =
            formats::configure(&mut Options::new(&self.options, &self.span), &self.physical);
        let schema = records::Schema::new(&self.spec(), format.unwrap(), &[], &[]).unwrap();
        let select = |request: &Request| {
            let start: Starts = Arc::new(|_| Start::AsDeclared);
            schema.select(&Request {
                rejects: self.rejects,
                start,
                is_watched: Default::default(),
                ..*request
            })
        };
        Request::plain(&self.all_columns(), select).partition(|_, _| Ok(Value::Null)).unwrap()
    }

    fn parse_in_pieces(&self, bytes: &[u8], size: usize, most_records: Option<usize>) -> String {
        let assembler = self.assembler();
        let (mut splitter, mut transcript) = (assembler.splitter(), Transcript::default());
        let mut pieces = bytes.chunks(size);
        while splitter.wants_input() {
            splitter.fill(|input| {
                input.extend(pieces.next().unwrap_or_default());
                Ok(pieces.len() == 0)
            });
            while let Some(records) = splitter.take(most_records) {
                transcript.add(assembler.chunk(records));
            }
        }
        transcript.finish()
    }

    fn writer(&self, overwrite: bool) -> Box<dyn Writer> {
        let context = SinkContext {
            sets_aside: false,
            workers: 0..1,
            all_workers: 1,
            console: Arc::new(|_| ()),
            waker: Arc::new(|| ()),
            is_stopping: Arc::new(|| false),
            recovery: None,
            is_resumable: false,
            is_bounded: false,
        };
        sink(&self.spec(), overwrite, &mut Vec::new()).unwrap().open(&context).unwrap().remove(0)
    }

    fn inserts(&self, rows: &[Vec<Value>]) -> Changelog {
        let types: Vec<_> = self.physical.iter().map(|field| field.ty.clone()).collect();
        Changelog { rows: Batch::from_rows(&types, rows), kinds: None }
    }

    fn write(&self, rows: &[Vec<Value>], overwrite: bool) -> Result<()> {
        let mut writer = self.writer(overwrite);
        writer.write(&self.inserts(rows))?;
        finish(&mut *writer, true)
    }
}

/// Ends a job's only writer.
fn finish(writer: &mut dyn Writer, is_complete: bool) -> Result<()> {
    writer.finish(is_complete)?;
    let prepared = writer.prepare(0)?;
    writer.commit(&[crate::types::Blob(prepared)])
}

/// Rows as `LINE+[VALUES]`, then any fault as `LINE!MESSAGE`, or the count of ignored records.
#[derive(Default)]
struct Transcript {
    entries: Vec<String>,
    lines: u64,
    ignored: u64,
    failed: bool,
}

impl Transcript {
    fn add(&mut self, chunk: Box<dyn Chunk>) {
        if self.failed {
            return;
        }
        let Decoded { batch, row_lines, lines, fault, ignored, first_ignored, .. } = chunk.decode();
        assert!(batch.columns.iter().all(|column| column.len() == batch.len));
        assert_eq!(ignored > 0, first_ignored.is_some());
        let number = |line: u32| self.lines + u64::from(line) + 1;
        for row in 0..batch.len {
            let mut entry = number(row_lines.as_ref().map_or(row as u32, |x| x[row])).to_string();
            write_change(
                if batch.weight(row) > 0 { "+" } else { "-" },
                &batch,
                row,
                &ZONE,
                &mut entry,
            );
            self.entries.push(entry);
        }
        if let Some((line, error)) = fault {
            self.entries.push(format!("{}!{error}", number(line)));
            self.failed = true;
        }
        self.lines += lines;
        self.ignored += ignored;
    }

    fn finish(mut self) -> String {
        self.entries.extend((self.ignored > 0).then(|| format!("ignored {}", self.ignored)));
        self.entries.join(" ")
    }
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in: {text}");
    }
}

/// Random joinings of `tokens`, for checking that no input panics or depends on its cutting.
fn jumbles(tokens: &[&[u8]]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..1500).map(move |_| {
        (0..random.usize(..30)).flat_map(|_| random.choice(tokens).unwrap().to_vec()).collect()
    })
}
