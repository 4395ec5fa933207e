//! GROUP BY, with ROLLUP, CUBE and GROUPING SETS multiplied out.

use super::{Parser, unsupported};
use crate::error::{Error, Result};
use crate::sql::ast::{Expr, ExprKind, GroupBy};

/// As many as a CUBE of twelve keys has. Every input row is aggregated once for each.
const MAX_SETS: usize = 4096;

/// A grouping set, with what it costs to copy.
#[derive(Clone, Default)]
struct Set {
    keys: Vec<Expr>,
    size: usize,
}

impl Parser {
    pub(super) fn group_by(&mut self) -> Result<Option<GroupBy>> {
        let start = self.start();
        if !self.at("GROUP") {
            return Ok(None);
        }
        self.expect("GROUP BY")?;
        let distinct = self.eat("DISTINCT");
        // Before keys, ALL is just the opposite of DISTINCT. Alone, it is another dialect's shorthand.
        let clauses = ") ; HAVING WINDOW QUALIFY ORDER LIMIT UNION INTERSECT EXCEPT";
        if self.eat("ALL") && (self.at_end() || self.peek(0).is_any(clauses)) {
            return Err(unsupported("GROUP BY ALL", &self.since(start)).help("list the keys"));
        }
        let mut product = vec![Set::default()];
        for factor in self.list(Self::grouping_element)? {
            product = self.multiply(product, &factor)?;
        }
        let mut sets: Vec<Vec<Expr>> = Vec::new();
        for Set { keys, .. } in product {
            let within = |a: &[Expr], b: &[Expr]| a.iter().all(|key| b.contains(key));
            if !(distinct && sets.iter().any(|set| within(set, &keys) && within(&keys, set))) {
                sets.push(keys);
            }
        }
        Ok(Some(GroupBy { sets, span: self.since(start) }))
    }

    fn grouping_element(&mut self) -> Result<Vec<Set>> {
        if self.eat("GROUPING SETS") {
            let lists = self.nested(|this| this.parenthesized_list(Self::grouping_element))?;
            let sets: Vec<_> = lists.into_iter().flatten().collect();
            self.check_count(sets.len())?;
            return Ok(sets);
        }
        if !(self.at("ROLLUP (") || self.at("CUBE (")) {
            return Ok(vec![self.grouping_set()?]);
        }
        let is_cube = self.eat_any(&["ROLLUP", "CUBE"]) == Some("CUBE");
        // Both list the largest set first.
        let mut sets = vec![Set::default()];
        for item in self.parenthesized_list(Self::grouping_set)? {
            if is_cube {
                sets = self.multiply(sets, &[item, Set::default()])?;
            } else {
                self.check_count(sets.len() + 1)?;
                self.charge(sets[0].size)?;
                sets.insert(0, sets[0].clone().with(&item));
            }
        }
        Ok(sets)
    }

    /// A key, or any number of them in parentheses.
    fn grouping_set(&mut self) -> Result<Set> {
        if self.eat("( )") {
            return Ok(Set::default());
        }
        let (before, is_list) = (self.written(), self.at("("));
        let key = self.expr()?;
        let keys = match key.kind {
            ExprKind::Call(row) if is_list && row.name == "ROW" => row.args,
            _ => vec![key],
        };
        Ok(Set { keys, size: self.written() - before })
    }

    /// The union of each set on the left with each on the right.
    fn multiply(&mut self, left: Vec<Set>, right: &[Set]) -> Result<Vec<Set>> {
        self.check_count(left.len() * right.len())?;
        let size = |sets: &[Set]| sets.iter().map(|set| set.size).sum::<usize>();
        self.charge(size(&left) * (right.len() - 1) + size(right) * (left.len() - 1))?;
        let unions = |set: Set| {
            std::iter::repeat_n(set, right.len()).zip(right).map(|(set, other)| set.with(other))
        };
        Ok(left.into_iter().flat_map(unions).collect())
    }

    fn check_count(&self, sets: usize) -> Result<()> {
        if sets <= MAX_SETS {
            return Ok(());
        }
        let message = format!("GROUP BY has more than {MAX_SETS} grouping sets");
        Err(Error::sql(message).at(&self.since(self.previous().range.start)))
    }
}

impl Set {
    fn with(mut self, other: &Set) -> Set {
        self.keys.extend_from_slice(&other.keys);
        self.size += other.size;
        self
    }
}
