//! The values of `$1`, `$2` and so on in the statement that is being planned.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::sql::{self, ast};
use crate::sync::lock;
use crate::types::{DataType, Value};

#[derive(Debug, Default)]
pub(crate) struct Parameters {
    pub given: Vec<Given>,
    /// The types that the planner has found for those that have none, by their numbers from 0.
    expected: Mutex<BTreeMap<usize, DataType>>,
}

#[derive(Debug)]
pub(crate) struct Given {
    /// NULL, text or bytes.
    pub value: Value,
    pub ty: Option<DataType>,
}

impl Parameters {
    pub fn new(given: Vec<Given>) -> Parameters {
        Parameters { given, expected: Mutex::default() }
    }

    /// From 0. In a statement that is given no parameters, `$1` is a name like any other.
    pub fn number_of(&self, expr: &ast::Expr) -> Option<usize> {
        if self.given.is_empty() || !matches!(expr.kind, ast::ExprKind::Column(_)) {
            return None;
        }
        sql::parameter_number(expr.span.text().trim_matches(['(', ')', ' ']))
            .map(|number| number - 1)
    }

    /// Notes the type that `expr` should have if it is a parameter. The first that is noted counts.
    pub fn expect(&self, expr: &ast::Expr, ty: &DataType) {
        if let Some(number) = self.number_of(expr)
            && *ty != DataType::Null
        {
            lock(&self.expected).entry(number).or_insert_with(|| ty.clone());
        }
    }

    pub fn type_of(&self, number: usize) -> DataType {
        let declared = self.given.get(number).and_then(|given| given.ty.clone());
        declared.or_else(|| lock(&self.expected).get(&number).cloned()).unwrap_or(DataType::STRING)
    }
}
