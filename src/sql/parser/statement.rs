//! Scripts, and the statements that define nothing: INSERT, EXPLAIN, SET, USE, SHOW and DESCRIBE.

use super::{Parser, unsupported};
use crate::error::{Error, Result};
use crate::sql::ast::{
    CatalogStatement, Insert, Listing, Modify, Name, NameFilter, ObjectKind, ObjectName,
    OnConflict, Property, Statement, StatementKind,
};
use crate::sql::lexer::TokenKind;

const STATEMENTS: &str =
    "SELECT INSERT CREATE ALTER DROP REPLACE EXPLAIN EXECUTE SET RESET USE SHOW DESCRIBE VALUES";

const CLAUSES: &str = "FROM WHERE GROUP HAVING ORDER LIMIT JOIN UNION WITH";

/// Flink's statements that have no counterpart here. Those on other objects are in `object_kind`.
const REFUSED: &[&str] = &[
    "MERGE",
    "UPSERT",
    "TRUNCATE TABLE",
    "ANALYZE TABLE",
    "CALL",
    "LOAD MODULE",
    "UNLOAD MODULE",
    "USE MODULES",
    "SHOW MODULES",
    "SHOW FULL MODULES",
    "SHOW MODELS",
    "SHOW CONNECTIONS",
    "SHOW PROCEDURES",
    "SHOW PARTITIONS",
    "COMPILE PLAN",
    "COMPILE AND EXECUTE PLAN",
    "EXECUTE PLAN",
];

const EXPLAIN_DETAILS: &[&str] =
    &["ESTIMATED_COST", "CHANGELOG_MODE", "JSON_EXECUTION_PLAN", "PLAN_ADVICE"];

impl Parser {
    pub fn script(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.eat(";") {}
            if self.at_end() {
                return Ok(statements);
            }
            self.copied = 0;
            statements.push(self.statement()?);
            if !self.at_end() && !self.at(";") {
                return Err(self.unfinished());
            }
        }
    }

    /// The error for what is left over after a statement.
    fn unfinished(&self) -> Error {
        let what = "the end of the statement";
        if self.peek(0).is_any(STATEMENTS) {
            return self.expected(what).help("put `;` between statements");
        }
        // A misspelt keyword is taken for an alias, so the slip may be one word back.
        let previous = self.previous();
        if previous.kind == TokenKind::Word
            && !previous.is_any(super::RESERVED)
            && previous.text.len() > 3
            && !previous.is_any(CLAUSES)
        {
            return self.expected(what).suggest(&previous.text, CLAUSES.split(' '));
        }
        self.expected_keyword(what, CLAUSES)
    }

    fn statement(&mut self) -> Result<Statement> {
        let start = self.start();
        let kind = if self.eat("EXPLAIN") { self.explain()? } else { self.statement_kind()? };
        Ok(Statement { kind, span: self.since(start), whole: self.with_hints_since(start) })
    }

    /// Details are dropped, since there is one form of plan.
    fn explain(&mut self) -> Result<StatementKind> {
        let analyzes = self.eat("ANALYZE");
        while self.eat_any(EXPLAIN_DETAILS).is_some() && self.eat(",") {}
        self.eat("PLAN FOR");
        let start = self.start();
        let (kind, span) = (self.statement_kind()?, self.since(start));
        if !matches!(
            kind,
            StatementKind::Query(_)
                | StatementKind::Subscribe(_)
                | StatementKind::Insert(_)
                | StatementKind::CreateTableAs { .. }
        ) {
            return Err(Error::sql("EXPLAIN needs a statement that runs a query").at(&span));
        }
        let explain = if analyzes { StatementKind::ExplainAnalyze } else { StatementKind::Explain };
        Ok(explain(Box::new(Statement { kind, span, whole: self.with_hints_since(start) })))
    }

    fn statement_kind(&mut self) -> Result<StatementKind> {
        self.refuse(REFUSED)?;
        self.eat("EXECUTE");
        if self.peek(0).is_any("SELECT WITH VALUES TABLE (") {
            return Ok(StatementKind::Query(Box::new(self.query()?)));
        }
        if self.eat("SUBSCRIBE") {
            return Ok(StatementKind::Subscribe(Box::new(self.query()?)));
        }
        if self.peek(0).is_any("UPDATE DELETE") {
            return Ok(StatementKind::Modify(Box::new(self.modify()?)));
        }
        if let Some(statement) = self.materialized_statement()? {
            return Ok(StatementKind::Materialized(statement));
        }
        if let Some(statement) = self.job_statement()? {
            return Ok(StatementKind::Job(statement));
        }
        if self.at("INSERT") {
            return Ok(StatementKind::Insert(vec![self.insert()?]));
        }
        if self.eat_any(&["STATEMENT SET BEGIN", "BEGIN STATEMENT SET"]).is_some() {
            return self.statement_set().map(StatementKind::Insert);
        }
        if self.peek(0).is_any("CREATE REPLACE") {
            return self.create();
        }
        Ok(StatementKind::Catalog(match () {
            _ if self.eat("ALTER") => self.alter()?,
            _ if self.eat("DROP") => self.drop()?,
            _ if self.eat("SET") => self.set()?,
            _ if self.eat("RESET") => {
                CatalogStatement::Reset(self.has_more().then(|| self.setting_key()).transpose()?)
            }
            _ if self.eat("USE") => {
                let kind = self.kind_before_name()?.unwrap_or(ObjectKind::Database);
                if !matches!(kind, ObjectKind::Catalog | ObjectKind::Database) {
                    return Err(unsupported(&format!("USE of a {}", kind.noun()), &self.here()));
                }
                CatalogStatement::Use(kind, self.object_name()?)
            }
            _ if self.eat("ADD JAR") || self.eat("REMOVE JAR") => {
                self.string()?;
                CatalogStatement::Jar
            }
            _ if self.eat("SHOW") => self.show()?,
            _ if self.eat("DESCRIBE") || self.eat("DESC") => self.describe()?,
            _ => return Err(self.expected_keyword("a statement", STATEMENTS)),
        }))
    }

    fn has_more(&self) -> bool {
        !self.at_end() && !self.at(";")
    }

    fn statement_set(&mut self) -> Result<Vec<Insert>> {
        let mut inserts = Vec::new();
        loop {
            while self.eat(";") {}
            if !inserts.is_empty() && self.eat("END") {
                return Ok(inserts);
            }
            if !inserts.is_empty() && !self.at("INSERT") {
                return Err(self.expected("`INSERT` or `END`"));
            }
            inserts.push(self.insert()?);
            if self.has_more() && !self.at("END") {
                return Err(self.unfinished());
            }
        }
    }

    fn insert(&mut self) -> Result<Insert> {
        let start = self.start();
        self.expect("INSERT")?;
        let overwrite = self.choose(&[("INTO", false), ("OVERWRITE", true)]);
        let overwrite = overwrite.ok_or_else(|| self.expected("`INTO` or `OVERWRITE`"))?;
        self.eat("TABLE");
        let table = self.object_name()?;
        let mut options = self.hints("OPTIONS")?;
        let (mut columns, mut partition) = (Vec::new(), Vec::new());
        // These two clauses come in either order.
        loop {
            if partition.is_empty() && self.eat("PARTITION") {
                partition = self
                    .parenthesized_list(|this| Ok((this.name()?, this.after("=", Self::expr)?)))?;
            } else if columns.is_empty() && self.at("(") && !self.at_subquery() {
                columns = self.names()?;
            } else {
                break;
            }
            options.extend(self.hints("OPTIONS")?);
        }
        let partition = partition.into_iter().filter_map(|(k, value)| Some((k, value?))).collect();
        let query = self.query()?;
        let on_conflict = if self.eat("ON CONFLICT") { Some(self.on_conflict()?) } else { None };
        let span = self.since(start);
        Ok(Insert { table, options, columns, partition, overwrite, query, on_conflict, span })
    }

    fn modify(&mut self) -> Result<Modify> {
        let start = self.start();
        let is_update = self.eat("UPDATE");
        if !is_update {
            self.expect("DELETE FROM")?;
        }
        let (table, mut assignments) = (self.object_name()?, None);
        if is_update {
            self.expect("SET")?;
            assignments = Some(self.list(|this| {
                let column = this.name()?;
                this.expect("=")?;
                Ok((column, this.expr()?))
            })?);
        }
        let filter = self.after("WHERE", Self::expr)?;
        Ok(Modify { table, assignments, filter, span: self.since(start) })
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        self.expect("DO")?;
        if self.eat("NOTHING") {
            Ok(OnConflict::Nothing)
        } else if self.eat("ERROR") {
            Ok(OnConflict::Error)
        } else {
            self.expect("DEDUPLICATE").map(|_| OnConflict::Deduplicate)
        }
    }

    fn set(&mut self) -> Result<CatalogStatement> {
        if !self.has_more() {
            return Ok(CatalogStatement::ShowSettings);
        }
        let start = self.start();
        let key = self.setting_key()?.text;
        self.expect("=")?;
        let value = match self.peek(0).kind {
            TokenKind::Text => self.string()?,
            _ => self.bare_text("a value")?.text,
        };
        Ok(CatalogStatement::Set(Property { key, value, span: self.since(start) }))
    }

    fn setting_key(&mut self) -> Result<Name> {
        match self.peek(0).kind {
            TokenKind::Text => self.key(),
            _ => self.bare_text("the name of a setting"),
        }
    }

    /// A key or value without quotes, as older scripts have: `SET table.exec.state.ttl = 1 h`.
    fn bare_text(&mut self, what: &str) -> Result<Name> {
        let start = self.start();
        let line_end = self.source.text[start..].find('\n').map_or(usize::MAX, |end| start + end);
        while self.has_more() && !self.at("=") && self.start() < line_end {
            self.advance();
        }
        let span = self.since(start);
        match span.text() {
            "" => Err(self.expected(what)),
            text => Ok(Name { text: text.to_owned(), span }),
        }
    }

    /// A word such as `CATALOG`, unless it is itself the name.
    fn kind_before_name(&mut self) -> Result<Option<ObjectKind>> {
        if self.eat("MATERIALIZED TABLE") {
            return Ok(Some(ObjectKind::Table));
        }
        let is_kind = self.peek(0).is_any("CATALOG DATABASE TABLE VIEW FUNCTION MODEL CONNECTION")
            && matches!(
                self.peek(1).kind,
                TokenKind::Word | TokenKind::QuotedName | TokenKind::Text
            );
        is_kind.then(|| self.object_kind()).transpose()
    }

    fn describe(&mut self) -> Result<CatalogStatement> {
        let kind = self.kind_before_name()?.unwrap_or(ObjectKind::Table);
        let extended = self.peek(1).kind != TokenKind::End
            && !self.peek(1).is_any("; .")
            && self.eat("EXTENDED");
        Ok(CatalogStatement::Describe { kind, name: self.object_name()?, extended })
    }

    fn show(&mut self) -> Result<CatalogStatement> {
        let listing = match () {
            _ if self.eat("CURRENT CATALOG") => {
                return Ok(CatalogStatement::ShowCurrent(ObjectKind::Catalog));
            }
            _ if self.eat("CURRENT DATABASE") => {
                return Ok(CatalogStatement::ShowCurrent(ObjectKind::Database));
            }
            _ if self.eat("CREATE MATERIALIZED TABLE")
                || self.eat("CREATE OR ALTER MATERIALIZED TABLE") =>
            {
                return Ok(CatalogStatement::ShowCreate(ObjectKind::Table, self.object_name()?));
            }
            _ if self.eat("CREATE") => {
                return Ok(CatalogStatement::ShowCreate(self.object_kind()?, self.object_name()?));
            }
            _ if self.eat("JARS") => return Ok(CatalogStatement::ShowJars),
            _ if self.eat("CATALOGS") => Listing::Catalogs,
            _ if self.eat("DATABASES") => Listing::Databases(self.container()?),
            _ if self.eat("TABLES") => Listing::Tables(self.container()?),
            _ if self.eat("VIEWS") => Listing::Views(self.container()?),
            _ if self.eat("MATERIALIZED TABLES") => Listing::MaterializedTables(self.container()?),
            _ if self.eat("COLUMNS") => {
                Listing::Columns(self.container()?.ok_or_else(|| self.expected("`FROM`"))?)
            }
            _ if self.peek(0).is_any("USER FUNCTIONS") => {
                let user_only = self.eat("USER");
                self.expect("FUNCTIONS")?;
                Listing::Functions { user_only, database: self.container()? }
            }
            _ => {
                let known = "CATALOGS DATABASES TABLES VIEWS COLUMNS FUNCTIONS CURRENT CREATE";
                let what = format!("one of {}", known.replace(' ', ", "));
                return Err(self.expected_keyword(&what, known));
            }
        };
        let negated = self.eat("NOT");
        let filter = match self.choose(&[("LIKE", false), ("ILIKE", true)]) {
            Some(ignore_case) => Some(NameFilter { pattern: self.string()?, negated, ignore_case }),
            None if negated => return Err(self.expected("`LIKE`")),
            None => None,
        };
        Ok(CatalogStatement::Show(listing, filter))
    }

    fn container(&mut self) -> Result<Option<ObjectName>> {
        self.eat_any(&["FROM", "IN"]).map(|_| self.object_name()).transpose()
    }
}
