//! Statements.

use serde::Serialize;

use super::{Expr, Name, ObjectName, Property, Query};
use crate::error::Span;
use crate::types::{DataType, NotNullElements};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Statement {
    pub kind: StatementKind,
    /// Without the final semicolon.
    pub span: Span,
    /// With the hints after its last word. Those are no part of `span`, by whose words checkpoints of format 1 know a job.
    pub whole: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StatementKind {
    Query(Box<Query>),
    /// `SUBSCRIBE query`, which runs as a stream whatever the settings say.
    Subscribe(Box<Query>),
    Modify(Box<Modify>),
    Materialized(MaterializedStatement),
    Job(JobStatement),
    /// One INSERT, or those of a statement set.
    Insert(Vec<Insert>),
    /// `CREATE [OR REPLACE] TABLE .. AS` or `REPLACE TABLE .. AS`.
    CreateTableAs {
        table: Box<CreateTable>,
        query: Box<Query>,
    },
    /// Of a query, an INSERT or a CREATE TABLE AS.
    Explain(Box<Statement>),
    ExplainAnalyze(Box<Statement>),
    Catalog(CatalogStatement),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Insert {
    pub table: ObjectName,
    /// Those of an `OPTIONS` hint.
    pub options: Vec<Property>,
    pub columns: Vec<Name>,
    /// The partition columns that are given a value.
    pub partition: Vec<(Name, Expr)>,
    pub overwrite: bool,
    pub query: Query,
    pub on_conflict: Option<OnConflict>,
    pub span: Span,
}

/// UPDATE or DELETE.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Modify {
    pub table: ObjectName,
    /// None for a DELETE.
    pub assignments: Option<Vec<(Name, Expr)>>,
    pub filter: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MaterializedStatement {
    Create(Box<CreateMaterialized>),
    Alter { name: ObjectName, change: MaterializedChange },
    Drop { name: ObjectName, if_exists: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CreateMaterialized {
    /// `CREATE OR ALTER` is [`CreateMode::OrReplace`].
    pub table: CreateTable,
    /// In milliseconds.
    pub freshness: Option<i64>,
    pub refresh_mode: Option<RefreshMode>,
    pub query: Query,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RefreshMode {
    Continuous,
    Full,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MaterializedChange {
    Suspend,
    Resume,
    Refresh,
    Query(Box<Query>),
}

/// Each name is the id of a job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JobStatement {
    Show,
    Describe(Name),
    Stop { id: Name, with_savepoint: bool },
}

/// What becomes of rows that share the primary key of a sink.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum OnConflict {
    Error,
    /// The first stays.
    Nothing,
    /// The last stays.
    Deduplicate,
}

/// A statement that runs no query.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CatalogStatement {
    Set(Property),
    /// One setting, or all of them.
    Reset(Option<Name>),
    /// A bare `SET`.
    ShowSettings,
    /// `ADD JAR` or `REMOVE JAR`.
    Jar,
    ShowJars,
    /// A catalog or a database.
    Use(ObjectKind, ObjectName),
    CreateCatalog(CreateContainer),
    CreateDatabase(CreateContainer),
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    /// Another name for the function that the program has registered as `identifier`.
    CreateFunction {
        name: ObjectName,
        mode: CreateMode,
        identifier: Name,
        /// `LANGUAGE PYTHON`, for which one that is not registered is loaded.
        is_python: bool,
    },
    Alter {
        kind: ObjectKind,
        name: ObjectName,
        if_exists: bool,
        change: Box<Change>,
    },
    Drop {
        kind: ObjectKind,
        name: ObjectName,
        temporary: bool,
        if_exists: bool,
        cascade: bool,
    },
    Show(Listing, Option<NameFilter>),
    /// Of a catalog or a database.
    ShowCurrent(ObjectKind),
    ShowCreate(ObjectKind, ObjectName),
    /// [`ObjectKind::Table`] stands for a view too.
    Describe {
        kind: ObjectKind,
        name: ObjectName,
        extended: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ObjectKind {
    Catalog,
    Database,
    Table,
    View,
    Function,
}

impl ObjectKind {
    /// What messages call it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Catalog => "catalog",
            Self::Database => "database",
            Self::Table => "table",
            Self::View => "view",
            Self::Function => "function",
        }
    }
}

/// What a CREATE does about an object that already has the name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CreateMode {
    Create,
    IfNotExists,
    OrReplace,
    /// There must be one.
    Replace,
}

/// `CREATE CATALOG` or `CREATE DATABASE`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CreateContainer {
    pub name: ObjectName,
    pub if_not_exists: bool,
    pub comment: Option<String>,
    pub options: Vec<Property>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CreateView {
    pub name: ObjectName,
    pub mode: CreateMode,
    pub temporary: bool,
    pub columns: Vec<Name>,
    pub comment: Option<String>,
    pub query: Query,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CreateTable {
    pub name: ObjectName,
    pub mode: CreateMode,
    pub temporary: bool,
    pub definition: TableDefinition,
    /// The bare names of `CREATE TABLE t (b, a) AS ..`, which reorder the query's columns.
    pub column_order: Vec<Name>,
    pub like: Option<Like>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TableDefinition {
    pub columns: Vec<ColumnDefinition>,
    pub watermark: Option<(Name, Expr)>,
    pub primary_key: Vec<Name>,
    /// The name after `CONSTRAINT`.
    pub key_name: Option<String>,
    pub partitioned_by: Vec<Name>,
    pub options: Vec<Property>,
    pub comment: Option<String>,
    /// The table's name.
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ColumnDefinition {
    pub name: Name,
    pub kind: ColumnKind,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnKind {
    Physical {
        ty: DataType,
        nullable: bool,
        not_null_elements: NotNullElements,
    },
    /// Without `FROM`, the key is the column's name.
    Metadata {
        ty: DataType,
        nullable: bool,
        key: String,
        is_virtual: bool,
    },
    Computed(Expr),
}

/// `LIKE source (options)`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Like {
    pub source: ObjectName,
    pub options: Vec<(Merge, Feature)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Merge {
    Including,
    Excluding,
    Overwriting,
}

/// A part of a table that LIKE can take or leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    All,
    Constraints,
    Distribution,
    Generated,
    Metadata,
    Options,
    Partitions,
    Watermarks,
}

/// What an ALTER does. The parser gives each kind of object only the changes that apply to it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Rename(ObjectName),
    SetOptions(Vec<Property>),
    ResetOptions(Vec<Name>),
    Comment(String),
    Query(Query),
    Add(Vec<TableElement>),
    Modify(Vec<TableElement>),
    RenameColumn(Name, Name),
    DropColumns(Vec<Name>),
    /// With the constraint's name, if it is dropped by name.
    DropPrimaryKey(Option<Name>),
    DropWatermark,
}

/// One item in the parentheses of CREATE TABLE or ALTER TABLE.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TableElement {
    Column(ColumnDefinition, Option<Position>),
    Watermark(Name, Expr),
    PrimaryKey { name: Option<String>, columns: Vec<Name>, span: Span },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Position {
    First,
    After(Name),
}

/// What a SHOW lists, with the name after its `FROM` or `IN`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Listing {
    Catalogs,
    Databases(Option<ObjectName>),
    Tables(Option<ObjectName>),
    Views(Option<ObjectName>),
    MaterializedTables(Option<ObjectName>),
    Functions { user_only: bool, database: Option<ObjectName> },
    Columns(ObjectName),
}

/// `[NOT] LIKE pattern` or `[NOT] ILIKE pattern`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NameFilter {
    pub pattern: String,
    pub negated: bool,
    pub ignore_case: bool,
}
