//! Applies the program's own rewrite rules.

use super::*;
use crate::error::BoxError;

type Apply = dyn Fn(&Plan, &mut dyn Fragments) -> Result<Option<Plan>, BoxError> + Send + Sync;

pub(crate) struct Rule {
    pub name: String,
    pub apply: Box<Apply>,
}

/// Binds the queries that a rule writes.
pub(crate) trait Fragments {
    fn bind(&mut self, query: &ast::Query, tables: Vec<(String, Plan)>) -> Result<Plan>;
}

impl Fragments for Binder<'_> {
    fn bind(&mut self, query: &ast::Query, tables: Vec<(String, Plan)>) -> Result<Plan> {
        let around = std::mem::replace(&mut self.ctes, tables);
        let plan = self.query(query, false);
        self.ctes = around;
        plan
    }
}

impl Binder<'_> {
    pub(super) fn apply_rules(&mut self, outputs: &mut [Output]) -> Result<()> {
        let catalog = self.catalog;
        for rule in catalog.rules.iter().filter_map(|rule| rule.downcast_ref::<Rule>()) {
            let roots = Vec::from_iter(outputs.iter().map(|output| Arc::clone(&output.plan)));
            let roots = rewrite::push_filters(&roots, &catalog.settings);
            let roots = node::rebuild(&roots, |node, inputs| {
                self.apply_rule(rule, node.with_inputs(inputs))
            })?;
            for (output, root) in outputs.iter_mut().zip(roots) {
                output.plan = root;
            }
        }
        Ok(())
    }

    fn apply_rule(&mut self, rule: &Rule, node: Plan) -> Result<Plan> {
        let what = format!("the rule `{}`", rule.name);
        let Some(new) = Error::from_user(&what, || (rule.apply)(&node, self))? else {
            return Ok(node);
        };
        if new.types() != node.types() {
            let message = format!(
                "{what} has put a plan with other columns in the place of `{}`",
                title(&node)
            );
            return Err(Error::user(message).at(&node.span));
        }
        // The columns keep their names, which may be those of the result.
        let names = node.fields.iter().map(|field| field.name.clone());
        Ok(new
            .project(names.enumerate().map(|(column, name)| (new.column(column), name)).collect()))
    }
}
