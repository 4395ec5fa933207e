//! A join without keys on `a OR b`, where each branch has keys, becomes a join for each branch.

use super::keys::KeyPair;
use super::*;

/// Each branch keeps both inputs once more.
const MOST_BRANCHES: usize = 16;

pub(super) fn split(join: &RegularJoin) -> Option<Plan> {
    if !join.keys.is_empty() {
        return None;
    }
    let at = join.conditions.iter().position(|it| has_keys_in_each_branch(it, join.split()))?;
    let disjunction = Disjunction { at };
    if !join.kind.pairs() {
        return Some(disjunction.tested(join));
    }
    let mut parts = disjunction.pairs(join);
    for side in Side::BOTH {
        if join.kind.keeps_unmatched(side) {
            parts.push(disjunction.padded(join, side));
        }
    }
    Some(Node::new(Operator::Union, parts, &join.span))
}

fn has_keys_in_each_branch(condition: &Expr, split: usize) -> bool {
    let has_keys = |branch: &Expr| {
        let conjuncts = branch.clone().into_conjuncts();
        let keys: Vec<_> = conjuncts.iter().filter_map(|it| KeyPair::of(it, split)).collect();
        !keys.is_empty() && keys.iter().all(KeyPair::is_exact)
    };
    condition.op == Op::Or
        && condition.args.len() <= MOST_BRANCHES
        && condition.args.iter().all(has_keys)
}

struct Disjunction {
    /// Its place among the join's conditions.
    at: usize,
}

impl Disjunction {
    /// The join on one branch, and on the conditions beside the OR.
    fn branch<'a>(&self, join: &RegularJoin<'a>, kind: JoinKind, branch: &Expr) -> RegularJoin<'a> {
        let mut conditions = join.conditions.clone();
        conditions.splice(self.at..=self.at, branch.clone().into_conjuncts());
        RegularJoin { kind, conditions, ..join.clone() }
    }

    /// The pairs of each branch. A pair belongs to the first branch that holds for it.
    fn pairs(&self, join: &RegularJoin) -> Vec<Plan> {
        let branches = &join.conditions[self.at].args;
        let mut parts = Vec::new();
        for (number, branch) in branches.iter().enumerate() {
            let mut part = self.branch(join, JoinKind::Inner, branch);
            for earlier in &branches[..number] {
                let holds = Expr::coalesce(vec![earlier.clone(), Expr::boolean(false)]);
                part.conditions.push(holds.negated());
            }
            parts.push(part.build());
        }
        parts
    }

    /// A semi, anti or mark join.
    fn tested(&self, join: &RegularJoin) -> Plan {
        if join.kind == JoinKind::Anti {
            let mut rows = Arc::clone(&join.left);
            for branch in &join.conditions[self.at].args {
                rows =
                    RegularJoin { left: rows, ..self.branch(join, JoinKind::Anti, branch) }.build();
            }
            return rows;
        }
        let (narrowed, read) = join.narrowed();
        let mut matched = Vec::new();
        for branch in &narrowed.conditions[self.at].args {
            matched.push(self.branch(&narrowed, JoinKind::Semi, branch).build());
        }
        join.by_matched_values(&read, &Node::new(Operator::Union, matched, &join.span))
    }

    /// The rows of one input that have no partner, with NULLs for the other.
    fn padded(&self, join: &RegularJoin, side: Side) -> Plan {
        let nulls = |input: &Plan| -> Vec<(Expr, String)> {
            input.fields.iter().map(|it| (Expr::null(it.ty.clone()), it.name.clone())).collect()
        };
        let mut anti = RegularJoin { kind: JoinKind::Anti, ..join.clone() };
        if side == Side::Left {
            let lone = self.tested(&anti);
            return lone.project([lone.items(), nulls(&join.right)].concat());
        }
        std::mem::swap(&mut anti.left, &mut anti.right);
        let swapped = |column: usize| match Side::of_column(column, join.split()) {
            Side::Left => column + join.right.width(),
            Side::Right => column - join.split(),
        };
        anti.conditions = join.conditions.iter().map(|it| it.renumber(swapped)).collect();
        let lone = self.tested(&anti);
        lone.project([nulls(&join.left), lone.items()].concat())
    }
}
