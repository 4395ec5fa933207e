//! The settings of `SET`. Each is one declaration, which gives its checks and its documentation.

mod flink;
mod restart;

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(super) use self::flink::current_name;
use self::flink::{FIXED, FOR_PYTHON, JOB_PARAMETERS, OLDER_NAMES, REFUSED, TUNING, covers};
pub(crate) use self::restart::{RestartKind, RestartStrategy};
use super::confinement::OPERATORS_SETTINGS;
use crate::error::{Error, Result};
use crate::formats::parse_size;
use crate::sql::ast::ObjectName;
use crate::sql::ast::{Name, Property};
use crate::storage::S3Settings;
use crate::types::Zone;
use crate::types::duration;

/// The rows that each table was thought to have when a job was first planned. Its checkpoints keep
/// them, so that it resumes with the same plan however the tables have grown.
pub(crate) type TableSizes = BTreeMap<String, Option<u64>>;

/// What a job's plan depends on besides its SQL. The fields are those of [`Settings`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Planning {
    pub is_of_format_1: bool,
    pub table_sizes: TableSizes,
    pub keeps_all_keys: bool,
    pub former_names: BTreeMap<String, String>,
}

/// What a job does about a change of its script that needs rows which it has already read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnChange {
    Refuse,
    Rebuild,
    Continue,
}

/// The values in force. [`SETTINGS`] says what each means. Durations are in milliseconds.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub zone: Zone,
    pub batch_mode: bool,
    pub state_ttl: Option<i64>,
    /// None unless it is set.
    pub cdc_events_duplicate: Option<bool>,
    /// For a job that began with checkpoints of format 1. Those have no state for the operators that later
    /// plans add, so it goes on with the plan that it had. No key sets this.
    pub plans_as_format_1: bool,
    /// Those that a job was planned with, or that it is to be planned with again. No key sets this.
    pub table_sizes: TableSizes,
    /// For a job that has gained a condition on the keys of its state. That stays behind the operator, whose state
    /// then still fits. No key sets this.
    pub keeps_all_keys: bool,
    /// For each table that has been renamed, the name by which the job's checkpoints know it. No key sets this.
    pub former_names: BTreeMap<String, String>,
    pub idle_timeout: Option<i64>,
    pub watermark_interval: Option<i64>,
    pub null_times: NullTimes,
    /// See [`Settings::lateness`].
    allow_lateness: Option<i64>,
    late_fire_enabled: Option<bool>,
    pub early_fire_enabled: bool,
    pub early_fire_delay: Option<i64>,
    pub drop_null_in_not_null: bool,
    pub nested_not_null: NestedNotNull,
    pub awaits_inserts: bool,
    pub job_name: Option<String>,
    pub force_differential: bool,
    pub max_rounds: u64,
    pub max_open_runs: usize,
    pub max_held_rows: usize,
    pub checkpoint_interval: Option<i64>,
    pub checkpoint_folder: Option<String>,
    pub savepoint: Option<String>,
    pub on_change: OnChange,
    pub rebuild_allows_gaps: bool,
    pub restart: RestartStrategy,
    pub warning_interval: i64,
    pub rejects_table: Option<ObjectName>,
    pub trusts_peers: bool,
    /// In bytes.
    pub memory_limit: Option<u64>,
    pub s3: S3Settings,
    /// All that has been set, as it was written.
    given: BTreeMap<String, String>,
}

/// What becomes of a row whose event time is NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NullTimes {
    Fail,
    Drop,
    /// It goes on, and does not move the watermark.
    Keep,
}

/// How far into a sink's column NOT NULL is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NestedNotNull {
    Ignore,
    /// The fields of a ROW, unless it is within a collection.
    Rows,
    RowsAndCollections,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            zone: Zone::system(),
            batch_mode: false,
            state_ttl: None,
            cdc_events_duplicate: None,
            plans_as_format_1: false,
            table_sizes: TableSizes::new(),
            keeps_all_keys: false,
            former_names: BTreeMap::new(),
            idle_timeout: None,
            watermark_interval: Some(200),
            null_times: NullTimes::Fail,
            allow_lateness: None,
            late_fire_enabled: None,
            early_fire_enabled: false,
            early_fire_delay: None,
            drop_null_in_not_null: false,
            nested_not_null: NestedNotNull::Ignore,
            awaits_inserts: false,
            job_name: None,
            force_differential: false,
            max_rounds: 1000,
            max_open_runs: 10_000,
            max_held_rows: 20_000_000,
            checkpoint_interval: None,
            checkpoint_folder: None,
            savepoint: None,
            on_change: OnChange::Refuse,
            rebuild_allows_gaps: false,
            restart: RestartStrategy::default(),
            warning_interval: 60_000,
            rejects_table: None,
            trusts_peers: false,
            memory_limit: None,
            s3: S3Settings::default(),
            given: BTreeMap::new(),
        }
    }
}

struct Setting {
    key: &'static str,
    /// Its line in `docs/settings.md`, and the help for a bad value.
    meaning: &'static str,
    apply: fn(&mut Settings, &str) -> Result<()>,
}

/// Declares settings as `key, meaning, field = how to read it`.
macro_rules! settings {
    ($($key:literal, $meaning:literal, $($field:ident).+ = $read:expr;)*) => {
        const SETTINGS: &[Setting] = &[$(Setting {
            key: $key,
            meaning: $meaning,
            apply: |settings, value| $read(value).map(|value| settings.$($field).+ = value),
        }),*];
    };
}

settings! {
    "execution.runtime-mode",
    "`streaming` (the default) or `batch`, which emits final rows only and allows any ORDER BY",
    batch_mode = either("streaming", "batch");

    "table.local-time-zone",
    "The zone in which TIMESTAMP_LTZ is shown and cut into days; by default, the machine's",
    zone = zone;

    "table.exec.state.ttl",
    "How long the state of an idle key is kept; `0` (the default) is for ever",
    state_ttl = duration_unless_zero;

    "table.exec.source.cdc-events-duplicate",
    "`false` believes a table's changes, and keeps no rows to check them. `true` requires a primary key, and lets the TTL take its rows",
    cdc_events_duplicate = |text| boolean(text).map(Some);

    "table.exec.source.idle-timeout",
    "The `scan.watermark.idle-timeout` of tables that have none; `0` (the default) is never",
    idle_timeout = duration_unless_zero;

    "pipeline.auto-watermark-interval",
    "Kafka records that are written within this time of each other [never make each other late](kafka.md#watermarks); `200 ms` by default",
    watermark_interval = duration_unless_zero;

    "table.exec.source.rowtime-null-handling",
    "What a NULL event time does: `FAIL` (the default), `DROP` the row, or `SKIP_WATERMARK` and keep it",
    null_times = null_times;

    "table.exec.emit.allow-lateness",
    "How long after a window has fired a late row still revises it; `0` by default",
    allow_lateness = |text| duration(text).map(Some);

    "table.exec.emit.late-fire.enabled",
    "`false` turns that allowance off. With `true` it must be above 0, and is the state TTL unless it is set",
    late_fire_enabled = |text| boolean(text).map(Some);

    "table.exec.emit.early-fire.enabled",
    "`true` gives running results of open windows; `false` by default",
    early_fire_enabled = boolean;

    "table.exec.emit.early-fire.delay",
    "The time between running results",
    early_fire_delay = |text| duration(text).map(Some);

    "table.exec.sink.not-null-enforcer",
    "What a NULL for a sink's NOT NULL column does: `ERROR` (the default), or `DROP` the row",
    drop_null_in_not_null = either("ERROR", "DROP");

    "table.exec.sink.nested-constraint-enforcer",
    "Where NOT NULL is checked within a sink's column: `IGNORE` (the default), `ROWS`, or `ROWS_AND_COLLECTIONS`",
    nested_not_null = nested_not_null;

    "table.dml-sync",
    "`true` makes later statements wait for an INSERT from a stream, as they always do for a bounded one; `false` by default",
    awaits_inserts = boolean;

    "pipeline.name",
    "The name of a server's job; by default, it is made of the names of the tables that the job writes",
    job_name = unless_empty;

    "plimsoll.operators",
    "`auto` (the default), or `differential` to use differential dataflow's wherever they can run",
    force_differential = either("auto", "differential");

    "plimsoll.recursion.max-rounds",
    "The rounds after which WITH RECURSIVE stops with an error; `1000` by default",
    max_rounds = count;

    "plimsoll.pattern.max-open-runs",
    "The partial matches of one key at which MATCH_RECOGNIZE stops with an error; `10000` by default",
    max_open_runs = count;

    "plimsoll.pattern.max-held-rows",
    "Likewise the rows that one key's partial matches span; `20000000` by default",
    max_held_rows = count;

    "execution.checkpointing.interval",
    "The time from one [checkpoint](checkpoints.md) to the next; `10 s` by default. Without a folder, it sets [checkpoints that are not kept](#an-interval-without-a-folder)",
    checkpoint_interval = duration_unless_zero;

    "execution.checkpointing.dir",
    "The folder for checkpoints, unless `--state` names one; by default there are none",
    checkpoint_folder = unless_empty;

    "execution.state-recovery.path",
    "A [savepoint](production.md#savepoints) from which jobs start, until they have checkpoints of their own",
    savepoint = unless_empty;

    "plimsoll.on-change",
    "What `--on-change` sets: `refuse` (the default), `rebuild` or `continue`, for a [change that needs history](changing.md)",
    on_change = on_change;

    "plimsoll.rebuild.allow-gaps",
    "`true` lets a rebuild go on without the rows that a table no longer has; `false` by default",
    rebuild_allows_gaps = boolean;

    "plimsoll.rejects.table",
    "What `--rejects-table` sets: the table that takes the [rejected rows](command-line.md#rejected-rows) of each job",
    rejects_table = table_name;

    "plimsoll.warnings.interval",
    "How often a warning of late or rejected rows is repeated while their number grows; `1 min` by default",
    warning_interval = duration;

    "restart-strategy.type",
    "Whether a job [starts again](production.md#restarts) after a fault that may pass: `none` (the default), `fixed-delay`, `failure-rate` or `exponential-delay`",
    restart.kind = restart::kind;

    "restart-strategy.fixed-delay.attempts",
    "How often it starts again; `1` by default",
    restart.attempts = whole_number;

    "restart-strategy.fixed-delay.delay",
    "How long it waits before that; `1 s` by default",
    restart.fixed_delay = duration;

    "restart-strategy.failure-rate.max-failures-per-interval",
    "After more faults than this within the interval, the job ends; `1` by default",
    restart.most_in_interval = count;

    "restart-strategy.failure-rate.failure-rate-interval",
    "That interval; `1 min` by default",
    restart.interval = duration;

    "restart-strategy.failure-rate.delay",
    "How long it waits after each fault; `1 s` by default",
    restart.rate_delay = duration;

    "restart-strategy.exponential-delay.initial-backoff",
    "How long it waits after the first fault; `1 s` by default",
    restart.first_backoff = duration;

    "restart-strategy.exponential-delay.backoff-multiplier",
    "By how much each wait is longer than the last; `1.5` by default",
    restart.multiplier = |text| fraction(text, 1.0, f64::MAX);

    "restart-strategy.exponential-delay.max-backoff",
    "The longest wait; `1 min` by default",
    restart.most_backoff = duration;

    "restart-strategy.exponential-delay.jitter-factor",
    "The share by which a wait is longer or shorter at random; `0.1` by default",
    restart.jitter = |text| fraction(text, 0.0, 1.0);

    "restart-strategy.exponential-delay.reset-backoff-threshold",
    "After this long without a fault, the next is the first again; `1 h` by default",
    restart.calm = duration;

    "restart-strategy.exponential-delay.attempts-before-reset-backoff",
    "After more faults than this in a row, the job ends; by default it never does",
    restart.most_in_a_row = count;

    "plimsoll.cluster.codec",
    "How batches cross a [cluster](cluster.md): `checked` (the default), or `abomonation`",
    trusts_peers = either("checked", "abomonation");

    "plimsoll.memory.limit",
    "The memory that the process may use, beyond which state goes to disk; by default 80% of the machine's or the container's",
    memory_limit = size;

    "s3.endpoint",
    "The address of the [store](storage.md) for `s3://` paths; by default `AWS_ENDPOINT_URL`, or else Amazon's",
    s3.endpoint = unless_empty;

    "s3.region",
    "Its region; by default `AWS_REGION`, or else `us-east-1`",
    s3.region = unless_empty;

    "s3.access-key",
    "The id of its key; by default `AWS_ACCESS_KEY_ID`",
    s3.access_key = unless_empty;

    "s3.secret-key",
    "The secret of that key; by default `AWS_SECRET_ACCESS_KEY`",
    s3.secret_key = unless_empty;

    "s3.session-token",
    "The token of those two, if they are temporary",
    s3.session_token = unless_empty;

    "s3.path.style.access",
    "Whether a request names the bucket in its path, and not in its host; by default `true` with an endpoint",
    s3.path_style = |text| boolean(text).map(Some);
}

enum Support {
    Full(&'static Setting),
    Only(&'static str),
    /// With what to do instead.
    Refused(&'static str),
    ForPython,
    Ignored,
}

fn support(key: &str) -> Result<Support> {
    if let Some(setting) = SETTINGS.iter().find(|setting| setting.key == key) {
        return Ok(Support::Full(setting));
    }
    if let Some((_, value)) = FIXED.iter().find(|(fixed, _)| *fixed == key) {
        return Ok(Support::Only(value));
    }
    if let Some((_, instead)) = REFUSED.iter().find(|(pattern, _)| covers(pattern, key)) {
        return Ok(Support::Refused(instead));
    }
    if is_for_python(key) {
        return Ok(Support::ForPython);
    }
    if TUNING.iter().any(|pattern| covers(pattern, key)) {
        return Ok(Support::Ignored);
    }
    let known = SETTINGS.iter().map(|setting| setting.key).chain(FIXED.iter().map(|x| x.0));
    let older = OLDER_NAMES.iter().map(|(older, _)| *older);
    let tuning = TUNING.iter().copied().filter(|key| !key.ends_with('*'));
    Err(Error::sql(format!("unknown setting `{key}`"))
        .suggest(key, known.chain(older).chain(tuning)))
}

fn is_for_python(key: &str) -> bool {
    FOR_PYTHON.iter().any(|pattern| covers(pattern, key))
}

pub(super) fn is_job_parameter(key: &str) -> bool {
    covers(JOB_PARAMETERS, key)
}

/// Whether two values mean the same, as `0` and `0 ms` do.
fn are_alike(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || [a, b].map(duration::parse) == [Some(0); 2]
}

impl Settings {
    /// Gives a note for the user if the setting has no effect here.
    pub fn set(&mut self, property: &Property) -> Result<Option<String>> {
        self.assign(&property.key, &property.value).map_err(|error| error.at(&property.span))
    }

    pub fn assign(&mut self, key: &str, written: &str) -> Result<Option<String>> {
        let (value, mut note) = (written.trim(), None);
        match support(current_name(key))? {
            Support::Full(setting) => (setting.apply)(self, value).map_err(|error| {
                error.context(format!("cannot set `{key}`")).help(setting.meaning)
            })?,
            Support::Only(only) if are_alike(value, only) => {}
            Support::Only(only) => {
                let message = format!("the setting `{key}` is not supported, except as '{only}'");
                return Err(Error::sql(message));
            }
            Support::Refused(instead) => {
                return Err(
                    Error::sql(format!("the setting `{key}` is not supported")).help(instead)
                );
            }
            Support::ForPython => {}
            Support::Ignored => note = Some(format!("`{key}` only tunes Flink, and has no effect")),
        }
        self.given.insert(current_name(key).to_owned(), written.to_owned());
        Ok(note)
    }

    pub(super) fn for_python(&self) -> BTreeMap<String, String> {
        let mut given = self.given.clone();
        given.retain(|key, _| is_for_python(key));
        given
    }

    /// Returns one setting, or all, to the default.
    pub(super) fn reset(&mut self, key: Option<&Name>) -> Result<()> {
        let mut rest = Settings::default();
        if let Some(Name { text, span }) = key {
            let name = current_name(text);
            support(name).map_err(|error| error.at(span))?;
            for (key, value) in self.given().filter(|(key, _)| *key != name) {
                rest.assign(key, value)?;
            }
        }
        *self = rest;
        Ok(())
    }

    /// How long after a window has fired a late row still revises it.
    pub fn lateness(&self) -> i64 {
        match self.late_fire_enabled {
            Some(false) => 0,
            Some(true) => self.allow_lateness.or(self.state_ttl).unwrap_or(0),
            None => self.allow_lateness.unwrap_or(0),
        }
    }

    /// Refuses late firing that no row could ever cause, as Flink does.
    pub fn check_late_firing(&self) -> Result<()> {
        if self.late_fire_enabled == Some(true) && self.lateness() == 0 {
            return Err(Error::sql(
                "'table.exec.emit.late-fire.enabled' needs an allowed lateness",
            )
            .help("set 'table.exec.emit.allow-lateness', as in '1 min'"));
        }
        Ok(())
    }

    /// The values on which saved state depends.
    pub(super) fn shaping(&self) -> String {
        let flags = [
            self.batch_mode,
            self.cdc_events_duplicate == Some(true),
            self.early_fire_enabled,
            self.force_differential,
        ];
        let times = [self.state_ttl.unwrap_or(0), self.lateness()];
        let zone = self.given.get("table.local-time-zone").map_or("", |zone| zone.trim());
        let numbers =
            flags.map(i64::from).into_iter().chain(times).map(|number| format!("{number} "));
        format!("{}'{zone}'", String::from_iter(numbers))
    }

    pub fn planning(&self) -> Planning {
        Planning {
            is_of_format_1: self.plans_as_format_1,
            table_sizes: self.table_sizes.clone(),
            keeps_all_keys: self.keeps_all_keys,
            former_names: self.former_names.clone(),
        }
    }

    pub fn plan_as(&mut self, planning: &Planning) {
        self.plans_as_format_1 = planning.is_of_format_1;
        self.table_sizes = planning.table_sizes.clone();
        self.keeps_all_keys = planning.keeps_all_keys;
        self.former_names = planning.former_names.clone();
    }

    /// Those that a plan may depend on, with the zone even if it is the machine's.
    pub(super) fn for_snapshot(&self) -> Vec<(String, String)> {
        let shapes_plans = |key: &str| {
            matches!(support(key), Ok(Support::Full(_)))
                && (key.starts_with("table.")
                    || ["execution.runtime-mode", "plimsoll.operators"].contains(&key))
        };
        let given = self.given.clone().into_iter().filter(|(key, _)| shapes_plans(key));
        given.chain([("table.local-time-zone".to_owned(), self.zone.id())]).collect()
    }

    /// Those that a server keeps with a job. The operator's are left out, since each start gives them anew.
    pub(super) fn for_job(&self) -> Vec<(String, String)> {
        let is_kept = |key: &str| {
            matches!(support(key), Ok(Support::Full(_)))
                && !OPERATORS_SETTINGS.iter().any(|start| key.starts_with(start))
        };
        self.given.clone().into_iter().filter(|(key, _)| is_kept(key)).collect()
    }

    /// Makes the zone a given one, so that a job that is kept does not change with the machine's.
    pub fn pin_zone(&mut self) {
        self.given.insert("table.local-time-zone".to_owned(), self.zone.id());
    }

    /// Takes from `other` the settings that concern a whole server, and those for S3 that it lacks.
    pub fn take_operators(&mut self, other: &Settings) -> Result<()> {
        for (key, value) in other.given() {
            let is_default = key.starts_with("s3.") && !self.given.contains_key(key);
            if is_default || OPERATORS_SETTINGS.iter().any(|start| key.starts_with(start)) {
                self.assign(key, value)?;
            }
        }
        Ok(())
    }

    /// As it was written, if it has been set.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.given.get(key).map(String::as_str)
    }

    pub(super) fn of_snapshot(given: &[(String, String)]) -> Result<Settings> {
        let mut settings = Settings::default();
        for (key, value) in given {
            settings.assign(key, value)?;
        }
        Ok(settings)
    }

    pub(super) fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        self.given.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

fn bad_value(expected: &str, text: &str) -> Error {
    Error::sql(format!("expected {expected}, found '{text}'"))
}

/// Reads one of two words, in any case, as whether it is the second.
fn either(no: &'static str, yes: &'static str) -> impl Fn(&str) -> Result<bool> {
    move |text| match [no, yes].iter().position(|word| word.eq_ignore_ascii_case(text)) {
        Some(index) => Ok(index == 1),
        None => Err(bad_value(&format!("'{no}' or '{yes}'"), text)),
    }
}

fn boolean(text: &str) -> Result<bool> {
    either("false", "true")(text)
}

fn nested_not_null(text: &str) -> Result<NestedNotNull> {
    match text.to_uppercase().as_str() {
        "IGNORE" => Ok(NestedNotNull::Ignore),
        "ROWS" => Ok(NestedNotNull::Rows),
        "ROWS_AND_COLLECTIONS" => Ok(NestedNotNull::RowsAndCollections),
        _ => Err(bad_value("'IGNORE', 'ROWS' or 'ROWS_AND_COLLECTIONS'", text)),
    }
}

fn null_times(text: &str) -> Result<NullTimes> {
    match text.to_uppercase().as_str() {
        "FAIL" => Ok(NullTimes::Fail),
        "DROP" => Ok(NullTimes::Drop),
        "SKIP_WATERMARK" => Ok(NullTimes::Keep),
        _ => Err(bad_value("'FAIL', 'DROP' or 'SKIP_WATERMARK'", text)),
    }
}

fn table_name(text: &str) -> Result<Option<ObjectName>> {
    if text.is_empty() {
        return Ok(None);
    }
    crate::sql::parse_name(text).map(Some).map_err(|_| bad_value("the name of a table", text))
}

fn on_change(text: &str) -> Result<OnChange> {
    match text.to_lowercase().as_str() {
        "refuse" => Ok(OnChange::Refuse),
        "rebuild" => Ok(OnChange::Rebuild),
        "continue" => Ok(OnChange::Continue),
        _ => Err(bad_value("'refuse', 'rebuild' or 'continue'", text)),
    }
}

fn unless_empty(text: &str) -> Result<Option<String>> {
    Ok(if text.is_empty() { None } else { Some(text.to_owned()) })
}

fn whole_number(text: &str) -> Result<u64> {
    text.parse().map_err(|_| bad_value("a whole number", text))
}

fn fraction(text: &str, least: f64, most: f64) -> Result<f64> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| match most {
        f64::MAX => bad_value(&format!("a number of at least {least}"), text),
        _ => bad_value(&format!("a number from {least} to {most}"), text),
    })
}

fn zone(text: &str) -> Result<Zone> {
    if text == "default" { Ok(Zone::system()) } else { Zone::parse(text) }
}

fn duration(text: &str) -> Result<i64> {
    duration::parse(text).ok_or_else(|| bad_value("a duration such as '30 s' or '1 min'", text))
}

fn duration_unless_zero(text: &str) -> Result<Option<i64>> {
    duration(text).map(|millis| (millis > 0).then_some(millis))
}

fn size(text: &str) -> Result<Option<u64>> {
    parse_size(text).map(Some).ok_or_else(|| bad_value("a size such as '512 mb' or '8 gb'", text))
}

fn count<T: FromStr + Default + PartialOrd>(text: &str) -> Result<T> {
    let positive = text.parse().ok().filter(|count| *count > T::default());
    positive.ok_or_else(|| bad_value("a whole number above 0", text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_lists_every_setting() {
        let page = include_str!("../../../docs/settings.md");
        let ours = SETTINGS.iter().map(|x| format!("| `{}` | {} |", x.key, x.meaning));
        let fixed = FIXED.iter().map(|(key, value)| format!("| `{key}` | `'{value}'` |"));
        let older =
            OLDER_NAMES.iter().map(|(older, current)| format!("| `{older}` | `{current}` |"));
        let refused = REFUSED.iter().map(|(pattern, _)| format!("`{pattern}`"));
        let lacking: Vec<_> = ours
            .chain(fixed)
            .chain(older)
            .chain(refused)
            .filter(|line| !page.contains(line))
            .collect();
        assert!(lacking.is_empty(), "docs/settings.md lacks:\n{}", lacking.join("\n"));
    }
}
