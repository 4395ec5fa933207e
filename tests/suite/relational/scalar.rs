//! Random numbers and conditions, with subqueries while the budget lasts.

use super::*;

type Comparison = (&'static str, fn(&i64, &i64) -> bool);

const COMPARISONS: [Comparison; 6] = [
    ("=", i64::eq),
    ("<>", i64::ne),
    ("<", i64::lt),
    ("<=", i64::le),
    (">", i64::gt),
    (">=", i64::ge),
];

fn compare(test: fn(&i64, &i64) -> bool, a: Value, b: Value) -> Value {
    Some(test(&a?, &b?).into())
}

fn not(truth: Value) -> Value {
    truth.map(|truth| 1 - truth)
}

fn any(truths: impl IntoIterator<Item = Value>) -> Value {
    let strength = |truth: &Value| truth.map_or(1, |truth| 2 * truth);
    truths.into_iter().max_by_key(strength).unwrap_or(Some(0))
}

fn all(truths: impl IntoIterator<Item = Value>) -> Value {
    not(any(truths.into_iter().map(not)))
}

pub fn column(scope: &Scope, at: usize) -> Expr {
    Expr::new(scope[at].number(), move |_, values| values[at])
}

fn unary(template: &str, a: Expr, f: impl Fn(Value) -> Value + 'static) -> Expr {
    Expr::new(template.replace("$a", &a.sql), move |db, values| f((a.value)(db, values)))
}

fn binary(template: &str, a: Expr, b: Expr, f: impl Fn(Value, Value) -> Value + 'static) -> Expr {
    let sql = template.replace("$a", &a.sql).replace("$b", &b.sql);
    Expr::new(sql, move |db, values| f((a.value)(db, values), (b.value)(db, values)))
}

pub fn and(a: Expr, b: Expr) -> Expr {
    binary("($a AND $b)", a, b, |a, b| all([a, b]))
}

pub fn or(a: Expr, b: Expr) -> Expr {
    binary("($a OR $b)", a, b, |a, b| any([a, b]))
}

impl Generator {
    /// Mostly a column, and mostly of the innermost tables.
    pub fn number(&mut self, scope: &Scope) -> Expr {
        match self.choices.below(24) {
            0 => {
                let n = self.choices.below(4) as i64;
                Expr::new(n.to_string(), move |_, _| Some(n))
            }
            1 => binary("($a + $b)", self.number(scope), self.number(scope), |a, b| Some(a? + b?)),
            2 => unary("MOD($a, 2)", self.number(scope), |a| Some(a? % 2)),
            3 => binary("COALESCE($a, $b)", self.number(scope), self.number(scope), Option::or),
            4 => unary("NULLIF($a, 1)", self.number(scope), |a| a.filter(|&a| a != 1)),
            5 | 6 => {
                let template = "CASE $a WHEN TRUE THEN 1 WHEN FALSE THEN 0 END";
                unary(template, self.condition(scope), |truth| truth)
            }
            7 | 8 if self.spend() => self.scalar_subquery(scope),
            9..14 => column(scope, self.choices.below(scope.len())),
            _ => column(scope, self.choices.among(scope.len().saturating_sub(3)..scope.len())),
        }
    }

    fn scalar_subquery(&mut self, scope: &Scope) -> Expr {
        let query = if self.choices.bool() {
            self.total(scope, 1)
        } else {
            let rows = self.subquery(scope, 1);
            self.limited(rows, scope, 1)
        };
        Expr::new(format!("({})", query.sql), move |db, values| (query.rows)(db, values).pop()?[0])
    }

    pub fn condition(&mut self, scope: &Scope) -> Expr {
        match self.choices.below(14) {
            0 => and(self.condition(scope), self.condition(scope)),
            1 | 2 => or(self.condition(scope), self.condition(scope)),
            3 => unary("(NOT $a)", self.condition(scope), not),
            4 => unary("($a IS NULL)", self.number(scope), |a| Some(a.is_none().into())),
            5 => unary("($a IS NOT NULL)", self.number(scope), |a| Some(a.is_some().into())),
            6 => unary("($a IS NOT TRUE)", self.condition(scope), |a| Some((a != Some(1)).into())),
            7..10 if self.spend() => self.subquery_test(scope),
            _ => {
                let (a, b) = (self.number(scope), self.number(scope));
                self.comparison(a, b)
            }
        }
    }

    fn comparison(&mut self, a: Expr, b: Expr) -> Expr {
        let (symbol, test) = self.pick(&COMPARISONS);
        binary(&format!("($a {symbol} $b)"), a, b, move |a, b| compare(test, a, b))
    }

    /// Compares a column before `split` with one after it, mostly as the key of a join.
    pub fn link(&mut self, scope: &Scope, from: usize, split: usize) -> Expr {
        let (left, right) =
            (self.choices.among(from..split), self.choices.among(split..scope.len()));
        let (mut a, mut b) = (column(scope, left), column(scope, right));
        let equal = |a, b| compare(i64::eq, a, b);
        if scope[left].disguise == scope[right].disguise && self.choices.bool() {
            (a.sql, b.sql) = (scope[left].key(), scope[right].key());
            if self.one_in(3) {
                return binary("($a IS NOT DISTINCT FROM $b)", a, b, |a, b| Some((a == b).into()));
            }
            return binary("($a = $b)", a, b, equal);
        }
        match self.choices.below(10) {
            0 | 1 => binary("($a IS NOT DISTINCT FROM $b)", a, b, |a, b| Some((a == b).into())),
            2 | 3 => self.comparison(a, b),
            4 => {
                let ty = self.pick(&["DOUBLE", "DECIMAL(12, 2)"]);
                binary(&format!("(CAST($b AS {ty}) = $a)"), a, b, equal)
            }
            5 => binary("(CAST($a AS STRING) = CAST($b AS STRING))", a, b, equal),
            _ => binary("($a = $b)", a, b, equal),
        }
    }

    /// EXISTS, IN, ANY or ALL, or the opposite of one.
    pub fn subquery_test(&mut self, scope: &Scope) -> Expr {
        let width = if self.one_in(4) { 2 } else { 1 };
        let query = self.subquery(scope, width);
        let operands: Vec<_> = (0..width).map(|_| self.number(scope)).collect();
        let (left, right) = (list(operands.iter().map(|it| it.sql.clone())), query.sql.clone());
        let tests = move |db: &Database, values: &[Value], test| -> Vec<Value> {
            let operands: Row = operands.iter().map(|it| (it.value)(db, values)).collect();
            let of_row =
                |row: Row| all(operands.iter().zip(row).map(|(&a, b)| compare(test, a, b)));
            (query.rows)(db, values).into_iter().map(of_row).collect()
        };
        let (symbol, test) = self.pick(&COMPARISONS);
        let found = match self.choices.below(8) {
            0 if width == 1 => {
                Expr::new(format!("({left} {symbol} ANY ({right}))"), move |db, values| {
                    any(tests(db, values, test))
                })
            }
            1 if width == 1 => {
                Expr::new(format!("({left} {symbol} ALL ({right}))"), move |db, values| {
                    all(tests(db, values, test))
                })
            }
            2 | 3 => Expr::new(format!("(({left}) IN ({right}))"), move |db, values| {
                any(tests(db, values, i64::eq))
            }),
            4 => Expr::new(format!("(({left}) NOT IN ({right}))"), move |db, values| {
                not(any(tests(db, values, i64::eq)))
            }),
            _ => Expr::new(format!("EXISTS ({right})"), move |db, values| {
                Some((!tests(db, values, test).is_empty()).into())
            }),
        };
        if self.one_in(3) { unary("(NOT $a)", found, not) } else { found }
    }
}
