//! The MATCH_RECOGNIZE clause.

use super::Parser;
use crate::error::{Error, Result};
use crate::sql::ast::{MatchRecognize, Name, Pattern, RowsPerMatch, Skip, Table};
use crate::sql::lexer::TokenKind;

const ROWS_PER_MATCH: [(&str, RowsPerMatch); 6] = [
    ("ONE ROW PER MATCH SHOW TIMEOUT MATCHES", RowsPerMatch::OneShowTimeouts),
    ("ONE ROW PER MATCH", RowsPerMatch::One),
    ("ALL ROWS PER MATCH SHOW EMPTY MATCHES", RowsPerMatch::AllShowEmpty),
    ("ALL ROWS PER MATCH OMIT EMPTY MATCHES", RowsPerMatch::AllOmitEmpty),
    ("ALL ROWS PER MATCH WITH UNMATCHED ROWS", RowsPerMatch::AllWithUnmatched),
    ("ALL ROWS PER MATCH", RowsPerMatch::AllShowEmpty),
];

impl Parser {
    pub(super) fn match_recognize(&mut self, input: Table) -> Result<MatchRecognize> {
        let span = self.here();
        self.expect("MATCH_RECOGNIZE (")?;
        let partition_by = self.partition_by()?;
        let order_by = self.order_by()?;
        let measures = self.list_after("MEASURES", |this| {
            let measure = this.expr()?;
            this.expect("AS")?;
            Ok((measure, this.name()?))
        })?;
        let rows_per_match = self.choose(&ROWS_PER_MATCH).unwrap_or(RowsPerMatch::One);
        let skip = self.after("AFTER", Self::skip)?.unwrap_or(Skip::ToNextRow);
        if !self.eat("PATTERN") {
            return Err(self.expected("`PATTERN`").help(
                "the order is PARTITION BY, ORDER BY, MEASURES, ONE ROW or ALL ROWS PER MATCH, \
                 AFTER MATCH SKIP, PATTERN, WITHIN, SUBSET, DEFINE",
            ));
        }
        let pattern = self.parenthesized(Self::alternatives)?;
        let within = self.after("WITHIN", Self::expr)?;
        let subsets = self.list_after("SUBSET", |this| {
            let name = this.name()?;
            this.expect("=")?;
            Ok((name, this.names()?))
        })?;
        let definitions = self.list_after("DEFINE", |this| {
            let name = this.name()?;
            this.expect("AS")?;
            Ok((name, this.expr()?))
        })?;
        self.expect(")")?;
        Ok(MatchRecognize {
            input,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            skip,
            pattern,
            within,
            subsets,
            definitions,
            span,
        })
    }

    fn skip(&mut self) -> Result<Skip<Name>> {
        self.expect("MATCH SKIP")?;
        if self.eat("PAST") {
            self.expect("LAST ROW")?;
            return Ok(Skip::PastLastRow);
        }
        self.expect("TO")?;
        if self.eat("NEXT ROW") {
            return Ok(Skip::ToNextRow);
        }
        // A variable may itself be called `first` or `last`.
        let is_bare = self.peek(1).is("PATTERN") && self.peek(2).is("(");
        let is_first = !is_bare && self.eat_any(&["FIRST", "LAST"]) == Some("FIRST");
        self.name().map(if is_first { Skip::ToFirst } else { Skip::ToLast })
    }

    fn alternatives(&mut self) -> Result<Pattern<Name>> {
        self.nested(|this| {
            let mut options = vec![this.sequence()?];
            while this.eat("|") {
                options.push(this.sequence()?);
            }
            Ok(only_or(options, Pattern::Alternatives))
        })
    }

    fn sequence(&mut self) -> Result<Pattern<Name>> {
        let mut parts = Vec::new();
        while !self.peek(0).is_any(") | , -") {
            // `$` is a letter elsewhere, so the anchor of `(A B$)` arrives as part of a name.
            let token = self.peek(0);
            let is_anchored = token.kind == TokenKind::Word && token.text.ends_with('$');
            if is_anchored && !self.at("$") {
                let mut name = self.name()?;
                name.text.pop();
                parts.extend([Pattern::Variable(name), Pattern::End]);
            } else {
                let primary = self.pattern_primary()?;
                parts.push(self.quantified(primary)?);
            }
        }
        Ok(only_or(parts, Pattern::Sequence))
    }

    fn pattern_primary(&mut self) -> Result<Pattern<Name>> {
        Ok(if self.eat("^") {
            Pattern::Start
        } else if self.eat("$") {
            Pattern::End
        } else if self.at("(") {
            self.parenthesized(Self::alternatives)?
        } else if self.eat("{ -") {
            let excluded = self.alternatives()?;
            self.expect("- }")?;
            Pattern::Exclude(Box::new(excluded))
        } else if self.peek(1).is("(") && self.eat("PERMUTE") {
            Pattern::Permute(self.parenthesized_list(Self::alternatives)?)
        } else if self.at_name() {
            Pattern::Variable(self.name()?)
        } else {
            return Err(self.expected("a pattern variable or `)`"));
        })
    }

    fn quantified(&mut self, pattern: Pattern<Name>) -> Result<Pattern<Name>> {
        let symbols = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        let (min, max) = match self.choose(&symbols) {
            Some(bounds) => bounds,
            None if self.at("{") && !self.at("{ -") => self.repetitions()?,
            None => return Ok(pattern),
        };
        Ok(Pattern::Repeat { pattern: Box::new(pattern), min, max, greedy: !self.eat("?") })
    }

    /// `{n}`, `{n,}`, `{,m}` or `{n,m}`.
    fn repetitions(&mut self) -> Result<(u32, Option<u32>)> {
        let start = self.start();
        self.expect("{")?;
        let min = if self.at(",") { 0 } else { self.whole_number()? };
        let max = match self.eat(",") {
            true if self.at("}") => None,
            true => Some(self.whole_number()?),
            false => Some(min),
        };
        self.expect("}")?;
        if max.is_some_and(|max| max < min) {
            let message = "the quantifier's minimum is greater than its maximum";
            return Err(Error::sql(message).at(&self.since(start)));
        }
        Ok((min, max))
    }
}

fn only_or<T>(parts: Vec<T>, combine: fn(Vec<T>) -> T) -> T {
    <[T; 1]>::try_from(parts).map_or_else(combine, |[only]| only)
}
