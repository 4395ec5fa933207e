//! What becomes of those settings of Flink 2.3 that plimsoll has no field for.
//!
//! A final `*` in a pattern stands for any ending. The families that hold a setting of ours, or a
//! guarantee, are listed key by key, so that a misspelt key is an error and is not taken for tuning.

/// Keys that Flink still takes, each with the current name of its setting.
pub(super) const OLDER_NAMES: &[(&str, &str)] = &[
    ("execution.savepoint.path", "execution.state-recovery.path"),
    ("fs.s3a.access.key", "s3.access-key"),
    ("fs.s3a.endpoint", "s3.endpoint"),
    ("fs.s3a.endpoint.region", "s3.region"),
    ("fs.s3a.path.style.access", "s3.path.style.access"),
    ("fs.s3a.secret.key", "s3.secret-key"),
    ("fs.s3a.session.token", "s3.session-token"),
    ("restart-strategy", "restart-strategy.type"),
    ("s3.access.key", "s3.access-key"),
    ("s3.endpoint.region", "s3.region"),
    ("s3.path-style-access", "s3.path.style.access"),
    ("s3.secret.key", "s3.secret-key"),
    ("s3.session.token", "s3.session-token"),
    ("state.backend.fs.checkpointdir", "execution.checkpointing.dir"),
    ("state.checkpoints.dir", "execution.checkpointing.dir"),
    ("state.checkpoints.num-retained", "execution.checkpointing.num-retained"),
];

/// Settings that would change a result or a guarantee, each with the one value that is supported.
pub(super) const FIXED: &[(&str, &str)] = &[
    ("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION"),
    ("execution.checkpointing.num-retained", "1"),
    ("table.builtin-catalog-name", "default_catalog"),
    ("table.builtin-database-name", "default_database"),
    ("table.catalog-modification.listeners", ""),
    ("table.column-expansion-strategy", ""),
    ("table.dynamic-table-options.enabled", "true"),
    ("table.exec.interval-join.min-cleanup-interval", "0 ms"),
    ("table.exec.legacy-cast-behaviour", "DISABLED"),
    ("table.exec.sink.type-length-enforcer", "IGNORE"),
    ("table.exec.sort.default-limit", "-1"),
    ("table.legacy-nested-row-nullability", "false"),
    ("table.optimizer.sql2rel.project-merge.enabled", "false"),
    ("table.rtas-ctas.atomicity-enabled", "false"),
    ("table.sql-dialect", "default"),
];

/// Settings of which no value is supported, each with what to do instead.
pub(super) const REFUSED: &[(&str, &str)] = &[
    ("fs.default-scheme", "a path without a scheme is local"),
    (
        "security.*",
        "give a Kafka table its login and its certificates in its 'properties.*' options",
    ),
    (
        "table.catalog-store.*",
        "the catalog ends with the session: keep the CREATE statements in a script",
    ),
    ("table.secret-store.*", "write `${env:NAME}` or `${file:PATH}` as the value of an option"),
];

/// The values that a Python function can ask for, as one map or under keys that go on from this one.
pub(super) const JOB_PARAMETERS: &str = "pipeline.global-job-parameters*";

/// Settings that are handed to whatever loads a Python function.
pub(super) const FOR_PYTHON: &[&str] = &["python.files", JOB_PARAMETERS];

/// Settings that only tune Flink: ignoring one changes no result, no guarantee, and nobody's access.
pub(super) const TUNING: &[&str] = &[
    // Where and with which resources Flink's processes run, and how they are watched.
    "akka.*",
    "classloader.*",
    "cluster.*",
    "env.*",
    "execution.attached",
    "execution.target",
    "heartbeat.*",
    "high-availability*",
    "io.tmp.dirs",
    "jobmanager.*",
    "kubernetes.*",
    "metrics.*",
    "parallelism.default",
    "pekko.*",
    "python.*",
    "rest.*",
    "slot.*",
    "sql-gateway.*",
    "taskmanager.*",
    "web.*",
    "yarn.*",
    // How its tasks are named, chained, buffered and serialized.
    "execution.async-state.*",
    "execution.batch*",
    "execution.buffer-timeout*",
    "execution.sort*",
    "pipeline.*",
    // How its clients of S3 pool their connections and cut their uploads.
    "s3.attempts.maximum",
    "s3.connection.establish.timeout",
    "s3.connection.maximum",
    "s3.connection.timeout",
    "s3.max-connections",
    "s3.multipart.*",
    "s3.retry.*",
    "s3.s5cmd.*",
    "s3.threads.*",
    "s3.upload.*",
    // How its client shows results.
    "sql-client.*",
    "table.display.*",
    // Every checkpoint here is exact, which also serves a job that asks for `AT_LEAST_ONCE`.
    "execution.checkpointing.mode",
    // How checkpoints are paced and laid out.
    "execution.checkpointing.aligned-checkpoint-timeout",
    "execution.checkpointing.alignment-timeout",
    "execution.checkpointing.approximate-local-recovery",
    "execution.checkpointing.checkpoints-after-tasks-finish*",
    "execution.checkpointing.cleaner.*",
    "execution.checkpointing.create-subdir",
    "execution.checkpointing.data-inline-threshold",
    "execution.checkpointing.during-recovery.*",
    "execution.checkpointing.file-merging.*",
    "execution.checkpointing.incremental",
    "execution.checkpointing.interval-during-backlog",
    "execution.checkpointing.local-backup.*",
    "execution.checkpointing.max-concurrent-checkpoints",
    "execution.checkpointing.min-pause",
    "execution.checkpointing.recover-without-channel-state.*",
    "execution.checkpointing.snapshot-compression",
    "execution.checkpointing.storage",
    "execution.checkpointing.timeout",
    "execution.checkpointing.tolerable-failed-checkpoints",
    "execution.checkpointing.unaligned*",
    "execution.checkpointing.write-buffer-size",
    "state.backend*",
    "state.changelog.*",
    "state.checkpoint-storage",
    "state.checkpoint.cleaner.*",
    "state.checkpoints.create-subdir",
    "state.latency-track.*",
    "state.size-track.*",
    "state.storage.*",
    // `plimsoll state save` is told where a savepoint goes. One is always copied and never claimed, and what a script
    // does not take of it stays there.
    "execution.checkpointing.savepoint-dir",
    "execution.savepoint-restore-mode",
    "execution.savepoint.ignore-unclaimed-state",
    "execution.state-recovery.approximate-local-recovery",
    "execution.state-recovery.claim-mode",
    "execution.state-recovery.from-local",
    "execution.state-recovery.ignore-unclaimed-state",
    "execution.state-recovery.without-channel-state.*",
    "state.savepoints.dir",
    // A materialized table follows its input at once, whatever these say.
    "materialized-table.*",
    "workflow-scheduler.*",
    // These let Flink give changes later, or fewer of them. The table that they add up to is the same.
    "table.exec.deduplicate.*",
    "table.exec.emit.late-fire.delay",
    "table.exec.mini-batch.*",
    // No sink reads the time that Flink attaches to a row, and one writer gets the changes of all keys.
    "table.exec.sink.keyed-shuffle",
    "table.exec.sink.rowtime-inserter",
    // Where rows may share the key of an upsert sink, these let Flink refuse the query, or lose the
    // rows that remain when one is deleted. Here the state that prevents the loss is always kept.
    "table.exec.sink.require-on-conflict",
    "table.exec.sink.upsert-materialize*",
    // Here a retraction always repeats its row, so there is nothing for the planner to refuse.
    "table.optimizer.non-deterministic-update.strategy",
    // Which operators Flink chooses, and their buffers and caches.
    "table.exec.async-*",
    "table.exec.iceberg.*",
    "table.exec.delta-join.*",
    "table.exec.disabled-operators",
    "table.exec.dynamic-filtering.*",
    "table.exec.local-hash-agg.*",
    "table.exec.non-temporal-sort.enabled",
    "table.exec.operator-fusion-codegen.enabled",
    "table.exec.rank.*",
    "table.exec.resource.*",
    "table.exec.shuffle-mode",
    "table.exec.simplify-operator-name-enabled",
    "table.exec.sort.async-merge-enabled",
    "table.exec.sort.max-num-file-handles",
    "table.exec.spill-compression.*",
    "table.exec.uid.*",
    "table.exec.unbounded-over.version",
    "table.exec.window-agg.*",
    "table.generated-code.*",
    "table.optimizer.*",
    "table.plan.*",
    "table.resources.*",
];

pub(super) fn covers(pattern: &str, key: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => key.starts_with(start),
        None => pattern == key,
    }
}

pub(crate) fn current_name(key: &str) -> &str {
    OLDER_NAMES.iter().find(|(older, _)| *older == key).map_or(key, |(_, current)| current)
}
