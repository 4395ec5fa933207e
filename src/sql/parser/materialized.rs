//! The statements on materialized tables and on jobs.

use super::{Parser, unsupported};
use crate::error::{Error, Result};
use crate::sql::ast::{
    CreateMaterialized, CreateMode, ExprKind, JobStatement, Literal, MaterializedChange,
    MaterializedStatement, Name, RefreshMode,
};

impl Parser {
    /// None if another statement stands here.
    pub(super) fn materialized_statement(&mut self) -> Result<Option<MaterializedStatement>> {
        let statement = if self.eat("CREATE MATERIALIZED TABLE") {
            let is_tolerant = self.eat("IF NOT EXISTS");
            let mode = if is_tolerant { CreateMode::IfNotExists } else { CreateMode::Create };
            self.create_materialized(mode)?
        } else if self.eat("CREATE OR ALTER MATERIALIZED TABLE") {
            self.create_materialized(CreateMode::OrReplace)?
        } else if self.eat("ALTER MATERIALIZED TABLE") {
            let name = self.object_name()?;
            MaterializedStatement::Alter { name, change: self.materialized_change()? }
        } else if self.eat("DROP MATERIALIZED TABLE") {
            let if_exists = self.eat("IF EXISTS");
            MaterializedStatement::Drop { name: self.object_name()?, if_exists }
        } else {
            return Ok(None);
        };
        Ok(Some(statement))
    }

    fn create_materialized(&mut self, mode: CreateMode) -> Result<MaterializedStatement> {
        let name = self.object_name()?;
        let table = self.table_head(name, mode, false)?;
        let freshness = self.after("FRESHNESS =", Self::freshness)?;
        let refresh_mode = self.after("REFRESH_MODE =", |this| {
            let modes = [("CONTINUOUS", RefreshMode::Continuous), ("FULL", RefreshMode::Full)];
            this.choose(&modes).ok_or_else(|| this.expected("`CONTINUOUS` or `FULL`"))
        })?;
        self.expect("AS")?;
        let create = CreateMaterialized { table, freshness, refresh_mode, query: self.query()? };
        Ok(MaterializedStatement::Create(Box::new(create)))
    }

    fn freshness(&mut self) -> Result<i64> {
        let interval = self.expr()?;
        match interval.kind {
            ExprKind::Literal(Literal::IntervalMillis(millis @ 1..)) => Ok(millis),
            _ => Err(Error::sql(
                "FRESHNESS is a positive interval of seconds, minutes, hours or days",
            )
            .at(&interval.span)
            .help("write it as INTERVAL '10' SECOND")),
        }
    }

    fn materialized_change(&mut self) -> Result<MaterializedChange> {
        if self.eat("SUSPEND") {
            Ok(MaterializedChange::Suspend)
        } else if self.eat("RESUME") {
            self.refuse(&["WITH ("])?;
            Ok(MaterializedChange::Resume)
        } else if self.eat("REFRESH") {
            if self.at("PARTITION") {
                return Err(unsupported("refreshing one partition", &self.here())
                    .help("REFRESH alone computes the whole table"));
            }
            Ok(MaterializedChange::Refresh)
        } else if self.eat("AS") {
            Ok(MaterializedChange::Query(Box::new(self.query()?)))
        } else {
            Err(self.expected_keyword("SUSPEND, RESUME, REFRESH or AS", "SUSPEND RESUME REFRESH"))
        }
    }

    /// None if another statement stands here.
    pub(super) fn job_statement(&mut self) -> Result<Option<JobStatement>> {
        if self.eat("SHOW JOBS") {
            return Ok(Some(JobStatement::Show));
        }
        // Without an id, JOB is the name of a table.
        let has_id = self.peek(2).kind == super::TokenKind::Text;
        if has_id && self.eat_any(&["DESCRIBE JOB", "DESC JOB"]).is_some() {
            return Ok(Some(JobStatement::Describe(self.job_id()?)));
        }
        if !self.eat("STOP JOB") {
            return Ok(None);
        }
        let (id, with_savepoint) = (self.job_id()?, self.eat("WITH SAVEPOINT"));
        self.refuse(&["WITH DRAIN"])?;
        Ok(Some(JobStatement::Stop { id, with_savepoint }))
    }

    fn job_id(&mut self) -> Result<Name> {
        Ok(Name { span: self.here(), text: self.string()? })
    }
}
