//! The variables and subsets of a pattern, each as a set of variables.

use crate::error::{Error, Result};
use crate::plan::pattern::Variables;
use crate::sql::ast::{self, Pattern};
use crate::types::DataType;

pub(in crate::plan::bind) struct PatternNames {
    /// The variables, and then the subsets.
    pub(super) sets: Vec<(String, Variables)>,
    /// The type of MATCH_ROWTIME().
    pub(super) time: DataType,
}

impl PatternNames {
    pub(super) fn find(&self, name: &str) -> Option<Variables> {
        // Like functions and unlike columns, variables are found in any letter case if need be.
        let exact = self.sets.iter().find(|(other, _)| other == name);
        exact
            .or_else(|| self.sets.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)))
            .map(|it| it.1)
    }

    pub(super) fn require(&self, name: &ast::Name) -> Result<Variables> {
        self.find(&name.text).ok_or_else(|| {
            let error = Error::sql(format!("`{}` is not a variable of the pattern", name.text))
                .at(&name.span);
            error.suggest(&name.text, self.sets.iter().map(|(name, _)| name))
        })
    }

    /// Numbers the variables as they first appear.
    pub(super) fn number(&mut self, pattern: &Pattern<ast::Name>) -> Result<Pattern<usize>> {
        let mut all = |parts: &[Pattern<ast::Name>]| {
            parts.iter().map(|it| self.number(it)).collect::<Result<Vec<_>>>()
        };
        Ok(match pattern {
            Pattern::Start => Pattern::Start,
            Pattern::End => Pattern::End,
            Pattern::Sequence(parts) => Pattern::Sequence(all(parts)?),
            Pattern::Alternatives(parts) => Pattern::Alternatives(all(parts)?),
            Pattern::Permute(parts) => Pattern::Permute(all(parts)?),
            Pattern::Exclude(inner) => Pattern::Exclude(Box::new(self.number(inner)?)),
            Pattern::Repeat { pattern, min, max, greedy } => Pattern::Repeat {
                pattern: Box::new(self.number(pattern)?),
                min: *min,
                max: *max,
                greedy: *greedy,
            },
            Pattern::Variable(name) => {
                let number = self
                    .sets
                    .iter()
                    .position(|(other, _)| *other == name.text)
                    .unwrap_or(self.sets.len());
                if number == Variables::BITS as usize {
                    return Err(Error::sql(format!("a pattern can have up to {number} variables"))
                        .at(&name.span));
                } else if number == self.sets.len() {
                    self.sets.push((name.text.clone(), 1 << number));
                }
                Pattern::Variable(number)
            }
        })
    }

    pub(super) fn add_subset(&mut self, name: &ast::Name, members: &[ast::Name]) -> Result<()> {
        if self.sets.iter().any(|(other, _)| *other == name.text) {
            let message = format!("`{}` is already a variable or a subset", name.text);
            return Err(Error::sql(message).at(&name.span));
        }
        let mut set = 0;
        for member in members {
            set |= self.require(member)?;
        }
        self.sets.push((name.text.clone(), set));
        Ok(())
    }
}
