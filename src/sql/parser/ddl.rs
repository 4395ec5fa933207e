//! CREATE, ALTER and DROP.

use super::data_type::DeclaredType;
use super::{Parser, unsupported};
use crate::error::{Error, Result};
use crate::sql::ast::{
    CatalogStatement, Change, ColumnDefinition, ColumnKind, CreateContainer, CreateMode,
    CreateTable, CreateView, Feature, Like, Merge, Name, ObjectKind, ObjectName, Position,
    StatementKind, TableDefinition, TableElement,
};

const OBJECT_KINDS: [(&str, ObjectKind); 6] = [
    ("CATALOG", ObjectKind::Catalog),
    ("DATABASE", ObjectKind::Database),
    ("TABLE", ObjectKind::Table),
    ("VIEW", ObjectKind::View),
    ("FUNCTION", ObjectKind::Function),
    ("SYSTEM FUNCTION", ObjectKind::Function),
];

const MERGES: [(&str, Merge); 3] = [
    ("INCLUDING", Merge::Including),
    ("EXCLUDING", Merge::Excluding),
    ("OVERWRITING", Merge::Overwriting),
];

/// Those that can be overwritten come first.
const FEATURES: [(&str, Feature); 8] = [
    ("GENERATED", Feature::Generated),
    ("METADATA", Feature::Metadata),
    ("OPTIONS", Feature::Options),
    ("WATERMARKS", Feature::Watermarks),
    ("ALL", Feature::All),
    ("CONSTRAINTS", Feature::Constraints),
    ("DISTRIBUTION", Feature::Distribution),
    ("PARTITIONS", Feature::Partitions),
];

impl Parser {
    pub(super) fn object_kind(&mut self) -> Result<ObjectKind> {
        self.refuse(&["MATERIALIZED VIEW"]).map_err(|it| it.help("write MATERIALIZED TABLE"))?;
        self.refuse(&["MODEL", "CONNECTION", "SYSTEM CONNECTION"])?;
        self.choose(&OBJECT_KINDS).ok_or_else(|| {
            self.expected_keyword("TABLE, VIEW, DATABASE or CATALOG", "TABLE VIEW DATABASE CATALOG")
        })
    }

    pub(super) fn create(&mut self) -> Result<StatementKind> {
        let start = self.start();
        let mut mode = match self.eat_any(&["CREATE OR REPLACE", "REPLACE", "CREATE"]) {
            Some("CREATE OR REPLACE") => CreateMode::OrReplace,
            Some("REPLACE") => CreateMode::Replace,
            _ => CreateMode::Create,
        };
        let temporary = self.eat("TEMPORARY");
        let kind = self.object_kind()?;
        let opening = self.since(start);
        let is_plain = mode == CreateMode::Create && !temporary;
        if mode == CreateMode::Create && self.eat("IF NOT EXISTS") {
            mode = CreateMode::IfNotExists;
        }
        let name = self.object_name()?;
        Ok(StatementKind::Catalog(match kind {
            ObjectKind::Table => return self.create_table(name, mode, temporary),
            ObjectKind::View => {
                let columns = self.optional_names()?;
                let comment = self.after("COMMENT", Self::string)?;
                self.expect("AS")?;
                let query = self.query()?;
                let view = CreateView { name, mode, temporary, columns, comment, query };
                CatalogStatement::CreateView(Box::new(view))
            }
            ObjectKind::Function => {
                self.expect("AS")?;
                let identifier = Name { span: self.here(), text: self.string()? };
                let language = self.after("LANGUAGE", Self::name)?;
                let is_python = language.is_some_and(|it| it.text.eq_ignore_ascii_case("PYTHON"));
                if self.eat("USING") {
                    self.list(|this| this.name().and_then(|_| this.string()))?;
                }
                self.after("WITH", Self::properties)?;
                CatalogStatement::CreateFunction { name, mode, identifier, is_python }
            }
            _ if !is_plain => return Err(unsupported(opening.text(), &opening)),
            ObjectKind::Catalog => {
                CatalogStatement::CreateCatalog(self.create_container(name, mode)?)
            }
            ObjectKind::Database => {
                CatalogStatement::CreateDatabase(self.create_container(name, mode)?)
            }
        }))
    }

    fn create_container(&mut self, name: ObjectName, mode: CreateMode) -> Result<CreateContainer> {
        Ok(CreateContainer {
            name,
            if_not_exists: mode == CreateMode::IfNotExists,
            comment: self.after("COMMENT", Self::string)?,
            options: self.after("WITH", Self::properties)?.unwrap_or_default(),
        })
    }

    /// From the columns to the options.
    pub(super) fn table_head(
        &mut self,
        name: ObjectName,
        mode: CreateMode,
        temporary: bool,
    ) -> Result<CreateTable> {
        let mut definition = TableDefinition { span: name.span.clone(), ..Default::default() };
        let mut column_order = Vec::new();
        if self.at("(") && self.peek(2).is_any(", )") {
            column_order = self.names()?;
        } else if self.at("(") {
            let elements = self.parenthesized_list(|this| this.table_element(false))?;
            for element in elements.into_iter().flatten() {
                declare(&mut definition, element)?;
            }
        }
        definition.comment = self.after("COMMENT", Self::string)?;
        self.refuse(&["DISTRIBUTED BY", "DISTRIBUTED INTO"])?;
        definition.partitioned_by = self.after("PARTITIONED BY", Self::names)?.unwrap_or_default();
        definition.options = self.after("WITH", Self::properties)?.unwrap_or_default();
        Ok(CreateTable { name, mode, temporary, definition, column_order, like: None })
    }

    fn create_table(
        &mut self,
        name: ObjectName,
        mode: CreateMode,
        temporary: bool,
    ) -> Result<StatementKind> {
        let mut table = Box::new(self.table_head(name, mode, temporary)?);
        table.like = self.after("LIKE", Self::like)?;
        if table.like.is_none() && self.eat("AS") {
            return Ok(StatementKind::CreateTableAs { table, query: Box::new(self.query()?) });
        }
        if let Some(column) = table.column_order.first() {
            let message = format!("the column `{}` needs a type", column.text);
            return Err(Error::sql(message).at(&column.span));
        }
        Ok(StatementKind::Catalog(CatalogStatement::CreateTable(table)))
    }

    fn like(&mut self) -> Result<Like> {
        let source = self.object_name()?;
        let mut options = Vec::new();
        if self.eat("(") {
            while !self.eat(")") {
                let merge = self.choose(&MERGES);
                let merge =
                    merge.ok_or_else(|| self.expected("INCLUDING, EXCLUDING or OVERWRITING"))?;
                let features = if merge == Merge::Overwriting { &FEATURES[..4] } else { &FEATURES };
                let feature = self.choose(features).ok_or_else(|| {
                    let words: Vec<_> = features.iter().map(|feature| feature.0).collect();
                    self.expected(&format!("one of {}", words.join(", ")))
                })?;
                options.push((merge, feature));
                self.eat(",");
            }
        }
        Ok(Like { source, options })
    }

    /// Gives two elements for a column that is declared to be the key.
    fn table_element(&mut self, has_position: bool) -> Result<Vec<TableElement>> {
        if self.eat("WATERMARK FOR") {
            let column = self.name()?;
            if self.at(".") {
                return Err(unsupported("a watermark on a nested field", &column.span)
                    .help("declare a computed column for the field, and use that"));
            }
            self.expect("AS")?;
            return Ok(vec![TableElement::Watermark(column, self.expr()?)]);
        }
        if let Some(key) = self.primary_key(None)? {
            return Ok(vec![key]);
        }
        let name = self.name()?;
        let kind = self.column_kind(&name)?;
        let key = self.primary_key(Some(&name))?;
        let comment = self.after("COMMENT", Self::string)?;
        let position = match () {
            _ if has_position && self.eat("FIRST") => Some(Position::First),
            _ if has_position && self.eat("AFTER") => Some(Position::After(self.name()?)),
            _ => None,
        };
        let column = TableElement::Column(ColumnDefinition { name, kind, comment }, position);
        Ok([column].into_iter().chain(key).collect())
    }

    fn column_kind(&mut self, name: &Name) -> Result<ColumnKind> {
        if self.eat("AS") {
            return Ok(ColumnKind::Computed(self.expr()?));
        }
        let DeclaredType { ty, nullable, not_null_elements } = self.data_type()?;
        if !self.eat("METADATA") {
            return Ok(ColumnKind::Physical { ty, nullable, not_null_elements });
        }
        let key = self.after("FROM", Self::string)?.unwrap_or_else(|| name.text.clone());
        Ok(ColumnKind::Metadata { ty, nullable, key, is_virtual: self.eat("VIRTUAL") })
    }

    /// A constraint, if one stands here: on the table, or else on `column`.
    fn primary_key(&mut self, column: Option<&Name>) -> Result<Option<TableElement>> {
        let start = self.start();
        let is_named = self.peek(2).is_any("PRIMARY UNIQUE") && self.eat("CONSTRAINT");
        let name = is_named.then(|| self.name()).transpose()?.map(|name| name.text);
        self.refuse(if column.is_some() { &["UNIQUE"] } else { &["UNIQUE ("] })?;
        if !is_named && !self.at("PRIMARY KEY") {
            return Ok(None);
        }
        self.expect("PRIMARY KEY")?;
        let columns = match column {
            Some(column) => vec![column.clone()],
            None => self.names()?,
        };
        if !self.eat("NOT ENFORCED") {
            return Err(unsupported("an enforced PRIMARY KEY", &self.since(start))
                .help("keys are trusted and never checked; write NOT ENFORCED after it"));
        }
        Ok(Some(TableElement::PrimaryKey { name, columns, span: self.since(start) }))
    }

    pub(super) fn alter(&mut self) -> Result<CatalogStatement> {
        let start = self.previous().range.start;
        self.eat("TEMPORARY");
        let kind = self.object_kind()?;
        if kind == ObjectKind::Function {
            return Err(unsupported("ALTER FUNCTION", &self.since(start))
                .help("drop it, and create it anew"));
        }
        let if_exists = self.eat("IF EXISTS");
        let name = self.object_name()?;
        let is_relation = matches!(kind, ObjectKind::Table | ObjectKind::View);
        let change = match kind {
            _ if is_relation && self.eat("RENAME TO") => Change::Rename(self.object_name()?),
            ObjectKind::View if self.eat("AS") => Change::Query(self.query()?),
            ObjectKind::View => return Err(self.expected("`AS` or `RENAME TO`")),
            _ if self.eat("SET") => Change::SetOptions(self.properties()?),
            _ if self.eat("RESET") => Change::ResetOptions(self.parenthesized_list(Self::key)?),
            _ if self.eat("COMMENT") => Change::Comment(self.string()?),
            ObjectKind::Table => self.schema_change()?,
            _ => return Err(self.expected("SET, RESET or COMMENT")),
        };
        Ok(CatalogStatement::Alter { kind, name, if_exists, change: Box::new(change) })
    }

    fn schema_change(&mut self) -> Result<Change> {
        self.refuse(&[
            "PARTITION (",
            "ADD PARTITION (",
            "ADD IF NOT EXISTS PARTITION",
            "DROP PARTITION (",
            "DROP IF EXISTS PARTITION",
            "ADD DISTRIBUTION",
            "MODIFY DISTRIBUTION",
            "DROP DISTRIBUTION",
        ])?;
        Ok(match () {
            _ if self.eat("ADD") => {
                Change::Add(self.one_or_list(|x| x.table_element(true))?.concat())
            }
            _ if self.eat("MODIFY") => {
                Change::Modify(self.one_or_list(|x| x.table_element(true))?.concat())
            }
            _ if self.eat("DROP PRIMARY KEY") => Change::DropPrimaryKey(None),
            _ if self.eat("DROP CONSTRAINT") => Change::DropPrimaryKey(Some(self.name()?)),
            _ if self.eat("DROP WATERMARK") => Change::DropWatermark,
            _ if self.eat("DROP") => Change::DropColumns(self.one_or_list(Self::name)?),
            _ if self.eat("RENAME") => {
                self.eat("COLUMN");
                let old = self.name()?;
                self.expect("TO")?;
                Change::RenameColumn(old, self.name()?)
            }
            _ => return Err(self.expected("ADD, MODIFY, DROP, RENAME, SET or RESET")),
        })
    }

    fn one_or_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.eat("COLUMN");
        if self.at("(") { self.parenthesized_list(item) } else { Ok(vec![item(self)?]) }
    }

    pub(super) fn drop(&mut self) -> Result<CatalogStatement> {
        Ok(CatalogStatement::Drop {
            temporary: self.eat("TEMPORARY"),
            kind: self.object_kind()?,
            if_exists: self.eat("IF EXISTS"),
            name: self.object_name()?,
            cascade: self.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE"),
        })
    }
}

fn declare(table: &mut TableDefinition, element: TableElement) -> Result<()> {
    match element {
        TableElement::Column(column, _) => table.columns.push(column),
        TableElement::Watermark(column, _) if table.watermark.is_some() => {
            return Err(Error::sql("a table has only one WATERMARK").at(&column.span));
        }
        TableElement::Watermark(column, expr) => table.watermark = Some((column, expr)),
        TableElement::PrimaryKey { span, .. } if !table.primary_key.is_empty() => {
            return Err(Error::sql("a table has only one PRIMARY KEY")
                .at(&span)
                .help("for a key of several columns, write PRIMARY KEY (a, b) NOT ENFORCED"));
        }
        TableElement::PrimaryKey { name, columns, .. } => {
            (table.key_name, table.primary_key) = (name, columns);
        }
    }
    Ok(())
}
