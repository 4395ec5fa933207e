//! The operators of a plan.
//!
//! A column is a position in the operator's inputs laid side by side. Keys are always plain
//! columns: whatever must be computed for them is a projection below. Binding leaves each strategy
//! at its default, and [`choose`](super::choose) sets it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::pattern::Recognize;
use super::{Digest, Horizon, Shape, Side, Windows};
use crate::connectors::{Source, Timing, Values};
use crate::expr::Expr;
use crate::expr::aggregate::Aggregate;
use crate::expr::user::{Bound, Process, ProcessCall};
use crate::sql::ast::OnConflict;
use crate::types::{Batch, Field, SortKey, Value};

#[derive(Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a plan has few nodes, and each is behind a pointer")]
pub(crate) enum Operator {
    Scan(Scan),
    Project(Vec<(Expr, String)>),
    Filter(Expr),
    /// UNION ALL of inputs with the same types.
    Union,
    /// Adds the parts of each element of a collection. With `outer`, an empty one gives NULLs.
    Unnest {
        column: usize,
        ordinality: bool,
        outer: bool,
    },
    /// Repeats each row as often as this column says.
    Replicate(usize),
    /// Adds `window_start`, `window_end` and `window_time`. `partition` is for sessions.
    Window {
        time: usize,
        windows: Windows,
        partition: Vec<usize>,
        form: WindowForm,
        /// Whether a row has so many windows that the results of a batch are given a piece at a time.
        in_pieces: bool,
    },
    Aggregate(Aggregation),
    Join(Join),
    TopN(TopN),
    Over(Over),
    Recognize(Box<Recognize>),
    /// One of the program's own. It reads every column, and gives its keys and then its results.
    Process {
        partition: Vec<usize>,
        function: Arc<Bound<dyn Process>>,
        call: Arc<ProcessCall>,
        /// Whether its input has a watermark.
        is_timed: bool,
    },
    Sort {
        keys: Vec<SortKey>,
        strategy: SortStrategy,
    },
    /// The first rows to arrive of an insert-only input.
    Limit {
        offset: u64,
        count: Option<u64>,
    },
    Normalize(Normalize),
    Remember(Remember),
    /// One of the rows that share the key of a sink.
    OnConflict {
        key: Vec<usize>,
        strategy: OnConflict,
        ttl: Ttl,
    },
    /// Inserts a row for each change, and adds the [kind](crate::ChangeKind::ALL) of that as a number.
    ToChangelog,
    /// Inserts or retracts each row, as this column says with 1 or -1.
    FromChangelog {
        sign: usize,
        retracts: bool,
    },
    /// APPLY_WATERMARK.
    Watermark {
        time: usize,
        watermark: Expr,
    },
    /// The fixed point of its second input, starting from its first.
    Recursive {
        id: usize,
        distinct: bool,
    },
    /// Inside the recursion `id`, the rows so far. Its input is the recursion's first.
    Previous {
        id: usize,
    },
}

/// For how many milliseconds of processing time a key's state outlives its last change.
pub(crate) type Ttl = Option<i64>;

/// Makes a changelog that may repeat itself or leave things out exact, by keeping the row of each key.
#[derive(Clone, PartialEq)]
pub(crate) struct Normalize {
    pub key: Vec<usize>,
    /// Present for a format of changes.
    pub detail: Option<Detail>,
    /// For a temporal join: in this column, a retraction has the time of the change that caused it.
    pub version_time: Option<usize>,
    pub keeping: Keeping,
}

/// The column of [`CHANGE_DETAIL`](crate::formats::CHANGE_DETAIL), and the names of the fields that it counts.
#[derive(Clone, PartialEq)]
pub(crate) struct Detail {
    pub column: usize,
    pub fields: Arc<[String]>,
    /// Whether a row may take values from another key, which must then be on the same worker.
    pub moves_rows: bool,
}

/// Has each retraction repeat a row that was inserted, and drops one that cannot.
#[derive(Clone, PartialEq)]
pub(crate) struct Remember {
    /// The columns in which a retraction may differ from its row. It gets that row's values there.
    pub made: Vec<usize>,
    /// These tell rows apart, and are kept even if nothing else reads them.
    pub identity: Vec<usize>,
    /// Whether the changes come from outside, so that a retraction may match nothing.
    pub checks_input: bool,
    pub keeping: Keeping,
}

impl Remember {
    /// For changes from outside, which are matched by the first `matched` of their `width` columns. A query
    /// that reads fewer must not find another table.
    pub fn checking(matched: usize, width: usize) -> Remember {
        let (identity, made) = ((0..matched).collect(), (matched..width).collect());
        Remember { made, identity, checks_input: true, keeping: Keeping::default() }
    }

    /// The columns by which a retraction finds its row.
    pub fn matched(&self, width: usize) -> Vec<usize> {
        (0..width).filter(|column| !self.made.contains(column)).collect()
    }
}

/// How a [`Normalize`] or a [`Remember`] keeps its rows.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Keeping {
    pub ttl: Ttl,
    /// Whether a retraction of a row that may have expired goes on, for the operators behind to judge.
    pub passes_forgotten: bool,
    /// Whether it runs on one worker, so that the rows of different keys stay in their order.
    pub is_gathered: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) enum Domain {
    #[default]
    Event,
    Processing,
}

/// Whose operators keep the state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Engine {
    Own,
    Differential(Weights),
}

/// What differential adds up for MIN, MAX and Top-N.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Weights {
    /// The copies of each row, since any row may be retracted.
    Counts,
    /// The winners so far, which is enough for insert-only input.
    Monoid,
}

#[derive(Clone)]
pub(crate) struct Scan {
    pub table: String,
    pub source: Arc<dyn Source>,
    /// The source's columns that are read, in ascending order.
    pub columns: Vec<(usize, Field)>,
    pub primary_key: Option<Vec<usize>>,
    pub event_time: Option<EventTime>,
    /// By the names of the metadata columns.
    pub metadata_keys: BTreeMap<String, String>,
    /// What tells it from other scans of its name: a digest of its hints, or of its literal rows.
    pub variant: Option<Digest>,
    /// Whether its rows stand in the SQL.
    pub is_literal: bool,
}

impl Scan {
    pub fn of_rows(fields: Vec<Field>, rows: Batch) -> Scan {
        Scan {
            table: "VALUES".to_owned(),
            columns: fields.into_iter().enumerate().collect(),
            primary_key: (rows.len <= 1).then(Vec::new),
            event_time: None,
            metadata_keys: BTreeMap::new(),
            variant: Some(Digest::of(&Vec::from_iter(rows.pack().iter()))),
            is_literal: true,
            source: Arc::new(Values(rows)),
        }
    }
}

impl PartialEq for Scan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.columns == other.columns
    }
}

/// A WATERMARK clause.
#[derive(Clone, PartialEq)]
pub(crate) struct EventTime {
    /// A computed time attribute, which the scan adds as its last column.
    pub computed: Option<(Expr, String)>,
    /// The time attribute among the scan's output.
    pub column: usize,
    /// Over the scan's output. None if nothing reads it, and in batch mode, where no row is late.
    pub watermark: Option<Expr>,
    pub timing: Timing,
}

/// Its output is the keys, then the calls, then any columns that its windows add.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Aggregation {
    pub keys: Vec<usize>,
    pub calls: Vec<Aggregate>,
    pub strategy: AggregateStrategy,
    pub preparation: Preparation,
    pub ttl: Ttl,
}

impl Aggregation {
    pub fn windowing(&self) -> Option<&Windowing> {
        match &self.strategy {
            AggregateStrategy::Windowed(windowing) => Some(windowing),
            AggregateStrategy::Running(_) | AggregateStrategy::Final => None,
        }
    }
}

/// What a worker does with its rows before it sends them to the owners of their groups.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) enum Preparation {
    None,
    /// It computes the arguments of the calls.
    #[default]
    Arguments,
    /// It aggregates each batch by itself, so that a hot key crosses once a batch.
    Partial,
}

#[derive(Clone, PartialEq)]
pub(crate) enum AggregateStrategy {
    /// Updates its results every epoch.
    Running(Engine),
    /// Emits once, when the input ends; without keys, even if it was empty.
    Final,
    Windowed(Windowing),
}

impl Default for AggregateStrategy {
    fn default() -> Self {
        Self::Running(Engine::Own)
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Windowing {
    pub windows: Windows,
    pub domain: Domain,
    pub placement: Placement,
    /// For how long after closing a window is revised by late rows.
    pub allowed_lateness: i64,
    /// How often open windows give their results so far.
    pub early_fire: Option<i64>,
}

impl Windowing {
    pub fn revises(&self) -> bool {
        self.allowed_lateness > 0 || self.early_fire.is_some()
    }

    /// Whether the aggregate itself works out where sessions begin and end.
    pub fn finds_sessions(&self) -> bool {
        matches!(
            (self.windows.shape, self.placement),
            (Shape::Session { .. }, Placement::ByTime(_))
        )
    }
}

/// How a row finds its windows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    /// By this time attribute. The operator adds the three window columns.
    ByTime(usize),
    /// It has one already, whose columns are among the keys. This is its `window_end`.
    ByEnd(usize),
}

impl Placement {
    pub fn column(self) -> usize {
        let (Placement::ByTime(column) | Placement::ByEnd(column)) = self;
        column
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a partner.
    Semi,
    /// Those that have none.
    Anti,
    /// Every left row, and a BOOLEAN that says whether it has one.
    Mark,
}

impl JoinKind {
    /// Whether the output has the right input's columns.
    pub fn pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Right | Self::Full)
    }

    /// Whether a row of input `side` gives output when it has no partner.
    pub fn keeps_unmatched(self, side: Side) -> bool {
        match self {
            Self::Inner | Self::Semi => false,
            Self::Left | Self::Anti | Self::Mark => side == Side::Left,
            Self::Right => side == Side::Right,
            Self::Full => true,
        }
    }

    /// Whether a row of input `side` gives output by having a partner or none, besides any pairs.
    pub fn has_lone_rows(self, side: Side) -> bool {
        self.keeps_unmatched(side) || (self, side) == (Self::Semi, Side::Left)
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// What must hold besides the keys being equal.
    pub condition: Expr,
    pub strategy: JoinStrategy,
    pub ttl: [Ttl; 2],
    /// For a lookup of rows that may be retracted: the left columns that tell them apart.
    pub identity: Vec<usize>,
}

impl Join {
    pub fn new(kind: JoinKind, condition: Expr) -> Join {
        let strategy = JoinStrategy::Regular(JoinVariant::Arranged);
        Join { kind, keys: Vec::new(), condition, strategy, ttl: [None; 2], identity: Vec::new() }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) struct JoinKey {
    /// One on each side.
    pub columns: [usize; 2],
    pub nulls_match: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum JoinStrategy {
    Regular(JoinVariant),
    /// The right time less the left lies within `bounds`, both included.
    Interval {
        times: [usize; 2],
        bounds: [i64; 2],
        domain: Domain,
    },
    Window {
        ends: [usize; 2],
        windows: Windows,
        domain: Domain,
    },
    /// `FOR SYSTEM_TIME AS OF` this left column, before it is known to be one of the next two.
    AsOf(usize),
    /// The right input is versions of the rows with each key.
    Temporal {
        times: [usize; 2],
    },
    /// Each left row meets the right input as it then is.
    Lookup,
}

#[derive(Clone, PartialEq)]
pub(crate) enum JoinVariant {
    /// On arrangements. It serves any kind, condition and TTL.
    Arranged,
    /// On hash tables, for the inner join of insert-only inputs without a TTL.
    Hash { horizons: Box<[Option<Horizon>; 2]> },
    /// On arrangements, under differential's driver for the rounds of a recursion.
    InRecursion,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

/// The rows of each partition whose rank is above `offset` and at most `limit`.
#[derive(Clone, PartialEq)]
pub(crate) struct TopN {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub ranking: Ranking,
    pub offset: u64,
    pub limit: u64,
    /// Whether the rank is added as a column.
    pub numbered: bool,
    pub strategy: TopNStrategy,
    pub ttl: Ttl,
}

#[derive(Clone, PartialEq)]
pub(crate) enum TopNStrategy {
    Running(TopNVariant),
    /// The partition includes a window, whose `window_end` this is.
    Window {
        end: usize,
        windows: Windows,
        domain: Domain,
    },
    /// Deduplication by the time attribute that is its only sort key.
    KeepFirst(Domain),
    KeepLast(Domain),
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum TopNVariant {
    /// It keeps the first rows of each partition.
    InsertOnly,
    /// It keeps every row, since any may move up.
    Updating,
    /// Likewise, until a TTL takes the partition.
    Expiring,
    Differential(Weights),
}

/// Adds a column for each call, all over one window.
#[derive(Clone, PartialEq)]
pub(crate) struct Over {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub frame: Frame,
    pub calls: Vec<OverCall>,
    /// Set if rows are final once that time has passed them. Otherwise a partition is recomputed
    /// whenever it changes.
    pub streaming: Option<Domain>,
    /// Whether it waits for the end of its input instead, as in batch mode.
    pub is_final: bool,
    pub ttl: Ttl,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Frame {
    /// Whether the bounds count rows, or are distances in the first sort key.
    pub rows: bool,
    /// How far after the current row each lies, so negative for PRECEDING; None if unbounded.
    /// A count of rows and CURRENT ROW are integers. A distance is a float, or a decimal that counts
    /// the key's smallest unit.
    pub bounds: [Option<Value>; 2],
}

#[derive(Clone, PartialEq)]
pub(crate) enum OverCall {
    Aggregate(Aggregate),
    Shift(Shift),
    Rank(Ranking),
    PercentRank,
    CumeDist,
    Ntile(i64),
}

/// LAG or LEAD.
#[derive(Clone, PartialEq)]
pub(crate) struct Shift {
    pub value: Expr,
    /// For where the partition has no row at the offset.
    pub default: Expr,
    pub offset: Offset,
    /// Whether the offset counts only the rows whose value is not NULL.
    pub ignores_nulls: bool,
}

/// How many rows later the value of a [`Shift`] is, so negative for an earlier row.
#[derive(Clone, PartialEq)]
pub(crate) enum Offset {
    Fixed(i64),
    /// A BIGINT that each row has for itself.
    OfRow(Box<Expr>),
}

impl Shift {
    /// Whether a row may have to wait for later ones.
    pub fn looks_ahead(&self) -> bool {
        !matches!(self.offset, Offset::Fixed(..=0))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum WindowForm {
    /// The windows are on a time attribute, and its watermark or the clock closes them.
    Timed,
    /// `GROUP BY TUMBLE(..)`, before it is known to be one of the other two. It also takes a column
    /// that was a time attribute further down.
    Group,
    /// The windows never close, and their bounds are ordinary columns.
    Untimed,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum SortStrategy {
    /// Emits the final table when the input ends.
    AtEnd,
    /// Its first key is a time attribute.
    ByTime(Domain),
}

impl OverCall {
    pub fn inputs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            OverCall::Aggregate(call) => vec![&mut call.input],
            OverCall::Shift(Shift { value, default, offset, .. }) => match offset {
                Offset::Fixed(_) => vec![value, default],
                Offset::OfRow(offset) => vec![value, default, offset],
            },
            _ => Vec::new(),
        }
    }

    /// The length of [`inputs_mut`](Self::inputs_mut).
    pub fn input_count(&self) -> usize {
        match self {
            OverCall::Aggregate(_) => 1,
            OverCall::Shift(Shift { offset: Offset::Fixed(_), .. }) => 2,
            OverCall::Shift(Shift { offset: Offset::OfRow(_), .. }) => 3,
            _ => 0,
        }
    }
}

impl Ranking {
    /// The rank of the row at `position`, counted from 1, given that of the row before it.
    #[inline]
    pub fn next(self, previous: u64, position: u64, ties: bool) -> u64 {
        match self {
            Ranking::Rank | Ranking::DenseRank if ties => previous,
            Ranking::DenseRank => previous + 1,
            Ranking::Rank | Ranking::RowNumber => position,
        }
    }
}

impl TopN {
    /// `ORDER BY .. LIMIT count OFFSET offset`.
    pub fn of_all(order: Vec<SortKey>, offset: u64, count: Option<u64>) -> TopN {
        TopN {
            partition: Vec::new(),
            order,
            ranking: Ranking::RowNumber,
            offset,
            limit: count.map_or(u64::MAX, |count| count.saturating_add(offset)),
            numbered: false,
            strategy: TopNStrategy::Running(TopNVariant::Updating),
            ttl: None,
        }
    }
}
