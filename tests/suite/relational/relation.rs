//! Random queries. Any of them may mention the queries around it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::scalar::{and, column, or};
use super::*;

/// The query's rows, each after the values around it.
pub fn in_scope(query: &Query, db: &Database, outer: &[Value]) -> Vec<Row> {
    (query.rows)(db, outer).iter().map(|row| [outer, row].concat()).collect()
}

pub fn partitions(rows: &[Row], columns: &[usize]) -> impl Iterator<Item = Vec<Row>> + use<> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|row| partitions.entry(values_at(row, columns)).or_default().push(row.clone()));
    partitions.into_values()
}

fn values_of(items: &[Expr], db: &Database, row: &[Value]) -> Row {
    items.iter().map(|item| (item.value)(db, row)).collect()
}

fn texts(items: &[Expr]) -> String {
    select_list(items.iter().map(|item| item.sql.clone()))
}

struct SortKey {
    column: usize,
    descends: bool,
    nulls_first: bool,
}

fn compare(order: &[SortKey], a: &Row, b: &Row) -> Ordering {
    let place = |row: &Row, key: &SortKey| {
        let value = row[key.column];
        (value.is_none() != key.nulls_first, value.map(|n| if key.descends { -n } else { n }))
    };
    order.iter().map(|key| place(a, key)).cmp(order.iter().map(|key| place(b, key)))
}

impl Generator {
    pub fn query(&mut self, outer: &Scope) -> Query {
        if !self.spend() {
            let source = self.choices.below(self.sources.len());
            return self.sources[source].clone();
        }
        let width = self.choices.among(1..4);
        match self.choices.below(24) {
            0 => self.recursive(),
            1..4 => self.select(outer, width),
            4..9 => self.join(outer),
            9..11 => self.lateral(outer),
            11..14 => self.set_operation(outer, width),
            14..17 => self.grouped(outer),
            17 => self.total(outer, width),
            18..21 => self.ranked(outer),
            21 => {
                let input = self.query(outer);
                self.limited(input, outer, width)
            }
            22 => self.shared(outer),
            _ => self.comma_join(outer),
        }
    }

    pub fn subquery(&mut self, outer: &Scope, width: usize) -> Query {
        if self.one_in(3) {
            let query = self.select(&[], width);
            return Query::new(query.sql.clone(), width, move |db, _| (query.rows)(db, &[]));
        }
        self.select(outer, width)
    }

    fn select(&mut self, outer: &Scope, width: usize) -> Query {
        let input = self.query(outer);
        let (mut from, scope) = self.alias(&input, outer);
        let mut conditions = Vec::new();
        if !outer.is_empty() && !self.one_in(3) {
            conditions.push(self.link(&scope, 0, outer.len()));
        }
        match self.choices.below(4) {
            0 => conditions.push(self.condition(&scope)),
            1 | 2 if self.spend() => conditions.push(self.subquery_test(&scope)),
            _ => {}
        }
        let filter = conditions.into_iter().reduce(and);
        from.extend(filter.iter().map(|filter| format!(" WHERE {}", filter.sql)));
        let items: Vec<_> = (0..width).map(|_| self.number(&scope)).collect();
        let is_distinct = self.one_in(6);
        let sql = format!(
            "SELECT {}{} FROM {from}",
            if is_distinct { "DISTINCT " } else { "" },
            texts(&items)
        );
        Query::new(sql, width, move |db, outer| {
            let mut rows = in_scope(&input, db, outer);
            rows.retain(|row| filter.iter().all(|filter| filter.holds(db, row)));
            let rows = rows.iter().map(|row| values_of(&items, db, row)).collect();
            if is_distinct { distinct(rows) } else { rows }
        })
    }

    /// A condition between the columns from `own` to `split` and those after. It has no subquery.
    fn on(&mut self, scope: &Scope, own: usize, split: usize) -> Expr {
        let budget = std::mem::take(&mut self.budget);
        let condition = match self.choices.below(8) {
            0 => self.condition(scope),
            1 => and(self.link(scope, own, split), self.link(scope, own, split)),
            2 | 3 => and(self.link(scope, own, split), self.condition(scope)),
            4 => or(self.link(scope, own, split), self.link(scope, own, split)),
            _ => self.link(scope, own, split),
        };
        self.budget = budget;
        condition
    }

    fn join(&mut self, outer: &Scope) -> Query {
        let (left, right, own) = (self.query(outer), self.query(outer), outer.len());
        let (left_sql, left_scope) = self.alias(&left, outer);
        let (right_sql, scope) = self.alias(&right, &left_scope);
        let kind = self.pick(&[
            "INNER",
            "INNER",
            "LEFT",
            "LEFT",
            "RIGHT",
            "FULL",
            "LEFT SEMI",
            "LEFT ANTI",
        ]);
        let on = self.on(&scope, own, left_scope.len());
        let seen = if kind.starts_with("LEFT ") { &left_scope } else { &scope };
        let items: Vec<_> =
            (0..3).map(|_| column(seen, self.choices.among(own..seen.len()))).collect();
        let filter = self.one_in(3).then(|| self.condition(seen));
        let mut sql = format!(
            "SELECT {} FROM {left_sql} {kind} JOIN {right_sql} ON {}",
            texts(&items),
            on.sql
        );
        sql.extend(filter.iter().map(|filter| format!(" WHERE {}", filter.sql)));
        Query::new(sql, items.len(), move |db, outer| {
            let (lefts, rights) = ((left.rows)(db, outer), (right.rows)(db, outer));
            let pair = |left: &Row, right: &Row| [outer, left, right].concat();
            let mut rows = Vec::new();
            for row in &lefts {
                let pairs: Vec<_> =
                    rights.iter().map(|it| pair(row, it)).filter(|it| on.holds(db, it)).collect();
                match (kind, pairs.is_empty()) {
                    ("LEFT SEMI", false) | ("LEFT ANTI", true) => rows.push([outer, row].concat()),
                    ("LEFT SEMI" | "LEFT ANTI", _) => {}
                    ("LEFT" | "FULL", true) => rows.push(pair(row, &vec![None; right.width])),
                    _ => rows.extend(pairs),
                }
            }
            if matches!(kind, "RIGHT" | "FULL") {
                let alone = rights
                    .iter()
                    .filter(|row| !lefts.iter().any(|it| on.holds(db, &pair(it, row))));
                rows.extend(alone.map(|row| pair(&vec![None; left.width], row)));
            }
            rows.retain(|row| filter.iter().all(|filter| filter.holds(db, row)));
            rows.iter().map(|row| values_of(&items, db, row)).collect()
        })
    }

    /// Three tables, of which the first two have no condition between them.
    fn comma_join(&mut self, outer: &Scope) -> Query {
        let (mut inputs, mut from, mut scope) = (Vec::new(), Vec::new(), outer.to_vec());
        let mut starts = Vec::new();
        for _ in 0..3 {
            starts.push(scope.len());
            let input = self.query(outer);
            let (sql, wider) = self.alias(&input, &scope);
            scope = wider;
            inputs.push(input);
            from.push(sql);
        }
        let filter =
            and(self.on(&scope, starts[0], starts[2]), self.on(&scope, starts[1], starts[2]));
        let items: Vec<_> = starts.iter().map(|&start| column(&scope, start)).collect();
        let sql = format!("SELECT {} FROM {} WHERE {}", texts(&items), list(from), filter.sql);
        Query::new(sql, items.len(), move |db, outer| {
            let mut rows = vec![outer.to_vec()];
            for input in &inputs {
                let more = (input.rows)(db, outer);
                let beside =
                    |row: &Row| Vec::from_iter(more.iter().map(|it| [&row[..], it].concat()));
                rows = rows.iter().flat_map(beside).collect();
            }
            rows.retain(|row| filter.holds(db, row));
            rows.iter().map(|row| values_of(&items, db, row)).collect()
        })
    }

    fn lateral(&mut self, outer: &Scope) -> Query {
        let left = self.query(outer);
        let (left_sql, left_scope) = self.alias(&left, outer);
        let right = match self.choices.below(4) {
            0 => self.total(&left_scope, 2),
            1 => self.subquery(&left_scope, 2),
            _ => {
                let (rows, count) = (self.subquery(&left_scope, 2), self.choices.among(1..3));
                self.limited(rows, &left_scope, count)
            }
        };
        let (right_sql, scope) = self.alias(&right, &left_scope);
        let kind = self.pick(&["INNER", "LEFT"]);
        let on = self.one_in(4).then(|| self.on(&scope, outer.len(), left_scope.len()));
        let on = on.unwrap_or(Expr::new("TRUE".to_owned(), |_, _| Some(1)));
        let items = [outer.len(), scope.len() - 2, scope.len() - 1].map(|at| column(&scope, at));
        let sql = format!(
            "SELECT {} FROM {left_sql} {kind} JOIN LATERAL {right_sql} ON {}",
            texts(&items),
            on.sql
        );
        Query::new(sql, items.len(), move |db, outer| {
            let with_partners = |row: Row| {
                let mut rows = in_scope(&right, db, &row);
                rows.retain(|row| on.holds(db, row));
                if rows.is_empty() && kind == "LEFT" {
                    vec![[row, vec![None; 2]].concat()]
                } else {
                    rows
                }
            };
            let rows = in_scope(&left, db, outer).into_iter().flat_map(with_partners);
            rows.map(|row| values_of(&items, db, &row)).collect()
        })
    }

    fn set_operation(&mut self, outer: &Scope, width: usize) -> Query {
        let (left, right) = (self.select(outer, width), self.select(outer, width));
        let (operator, all) =
            (self.pick(&["UNION", "INTERSECT", "EXCEPT"]), self.pick(&["", " ALL"]));
        Query::new(
            format!("({}) {operator}{all} ({})", left.sql, right.sql),
            width,
            move |db, outer| {
                let sides = [(left.rows)(db, outer), (right.rows)(db, outer)];
                let most = if all.is_empty() { 1 } else { usize::MAX };
                let copies = |row: Row| {
                    let [a, b] =
                        [0, 1].map(|i| sides[i].iter().filter(|it| **it == row).take(most).count());
                    match operator {
                        "UNION" => vec![row; (a + b).min(most)],
                        "INTERSECT" => vec![row; a.min(b)],
                        _ => vec![row; a.saturating_sub(b)],
                    }
                };
                distinct(sides.concat()).into_iter().flat_map(copies).collect()
            },
        )
    }

    /// An order by the first `count` of the scope's own columns, once they are shuffled.
    fn order(&mut self, scope: &Scope, own: usize, count: usize) -> (String, Vec<SortKey>) {
        let mut columns: Vec<_> = (own..scope.len()).collect();
        self.choices.shuffle(&mut columns);
        let key = |column: usize| {
            let (direction, nulls) =
                (self.pick(&["", " DESC"]), self.pick(&["", "", " NULLS FIRST", " NULLS LAST"]));
            let descends = !direction.is_empty();
            let nulls_first = if nulls.is_empty() { !descends } else { nulls == " NULLS FIRST" };
            (
                format!("{}{direction}{nulls}", scope[column].rank()),
                SortKey { column, descends, nulls_first },
            )
        };
        let (texts, keys): (Vec<_>, _) = columns.into_iter().take(count).map(key).unzip();
        (list(texts), keys)
    }

    /// The order is by all columns, so that it does not matter how ties are broken.
    pub fn limited(&mut self, input: Query, outer: &Scope, count: usize) -> Query {
        let (from, scope) = self.alias(&input, outer);
        let ((keys, order), offset) =
            (self.order(&scope, outer.len(), input.width), self.pick(&[0, 0, 1, 2]));
        let items = select_list(scope[outer.len()..].iter().map(Column::number));
        let sql =
            format!("SELECT {items} FROM {from} ORDER BY {keys} LIMIT {count} OFFSET {offset}");
        Query::new(sql, input.width, move |db, outer| {
            let mut rows = in_scope(&input, db, outer);
            rows.sort_by(|a, b| compare(&order, a, b));
            rows.iter().skip(offset).take(count).map(|row| row[outer.len()..].to_vec()).collect()
        })
    }

    fn ranked(&mut self, outer: &Scope) -> Query {
        let (input, own) = (self.query(outer), outer.len());
        let (from, scope) = self.alias(&input, outer);
        let ranking = self.pick(&["ROW_NUMBER", "RANK", "DENSE_RANK"]);
        let count = if ranking == "ROW_NUMBER" { input.width } else { self.choices.among(1..3) };
        let (keys, order) = self.order(&scope, own, count);
        let mut partition = self.some_of(own..scope.len());
        partition.truncate(2);
        let by = if partition.is_empty() { "" } else { "PARTITION BY " };
        let columns = list(partition.iter().map(|&column| scope[column].key()));
        let rank = format!("{ranking}() OVER ({by}{columns} ORDER BY {keys})");
        let (test, ranks) = self.pick(&[
            ("= 1", 1..=1),
            ("<= 2", 1..=2),
            ("< 4", 1..=3),
            ("= 2", 2..=2),
            ("BETWEEN 2 AND 3", 2..=3),
        ]);
        let width = input.width + usize::from(self.choices.bool());
        let sql = if self.choices.bool() {
            let items = scope[own..].iter().map(Column::number).chain([rank.clone()]).take(width);
            format!("SELECT {} FROM {from} QUALIFY {rank} {test}", select_list(items))
        } else {
            let (items, last) = (list((0..width).map(|i| format!("c{i}"))), input.width);
            let numbers = select_list(scope[own..].iter().map(Column::number));
            format!(
                "SELECT {items} FROM (SELECT {numbers}, {rank} AS c{last} FROM {from}) WHERE c{last} {test}"
            )
        };
        Query::new(sql, width, move |db, outer| {
            let mut result = Vec::new();
            for mut rows in partitions(&in_scope(&input, db, outer), &partition) {
                rows.sort_by(|a, b| compare(&order, a, b));
                let mut rank = 0;
                for (i, row) in rows.iter().enumerate() {
                    let ties = i > 0 && compare(&order, &rows[i - 1], row).is_eq();
                    rank = match ranking {
                        "RANK" | "DENSE_RANK" if ties => rank,
                        "DENSE_RANK" => rank + 1,
                        _ => i as i64 + 1,
                    };
                    if ranks.contains(&rank) {
                        result.push([&row[own..], &[Some(rank)]].concat()[..width].to_vec());
                    }
                }
            }
            result
        })
    }

    /// A WITH query that is likely to be read more than once.
    fn shared(&mut self, outer: &Scope) -> Query {
        let (common, name, visible) = (self.query(&[]), self.name(), self.sources.len());
        let (head, width) = (format!("WITH {name} AS ({})", common.sql), common.width);
        let read =
            Query::new(format!("SELECT * FROM {name}"), width, move |db, _| (common.rows)(db, &[]));
        self.sources.extend(vec![read; 3 * visible]);
        let body = self.join(outer);
        self.sources.truncate(visible);
        Query { sql: format!("{head} {}", body.sql), ..body }
    }

    /// Paths through a graph, which has cycles: all of them with UNION, the short ones with ALL.
    fn recursive(&mut self) -> Query {
        let (start, edges, name) = (self.query(&[]), self.query(&[]), self.name());
        let (start_sql, start_scope) = self.alias(&start, &[]);
        let (edges_sql, scope) = self.alias(
            &edges,
            &[0, 1, 2].map(|i| Column { name: format!("{name}.c{i}"), disguise: Disguise::Plain }),
        );
        let (all, step) = self.pick(&[("", 0), ("", 1), (" ALL", 1)]);
        let (kind, on) = (self.pick(&["INNER", "LEFT"]), self.on(&scope, 0, 3));
        let next = self.choices.among(3..scope.len());
        let sql = format!(
            "WITH RECURSIVE {name} (c0, c1, c2) AS (\
             SELECT CAST({first} AS BIGINT), CAST({first} AS BIGINT), 0 FROM {start_sql} UNION{all} \
             SELECT {name}.c0, {}, {name}.c2 + {step} FROM {name} {kind} JOIN {edges_sql} ON {} \
             WHERE {name}.c2 < 2) SELECT * FROM {name}",
            scope[next].number(),
            on.sql,
            first = start_scope[0].number(),
        );
        Query::new(sql, 3, move |db, _| {
            let (edges, mut rows) = ((edges.rows)(db, &[]), Vec::new());
            let mut new: Vec<_> =
                (start.rows)(db, &[]).iter().map(|it| vec![it[0], it[0], Some(0)]).collect();
            while !new.is_empty() {
                if all.is_empty() {
                    new = distinct(new).into_iter().filter(|row| !rows.contains(row)).collect();
                }
                rows.extend(new.clone());
                for row in std::mem::take(&mut new).into_iter().filter(|row| row[2] < Some(2)) {
                    let pairs = edges.iter().map(|edge| [&row[..], edge].concat());
                    let mut ends: Row =
                        pairs.filter(|it| on.holds(db, it)).map(|it| it[next]).collect();
                    if ends.is_empty() && kind == "LEFT" {
                        ends.push(None);
                    }
                    new.extend(ends.iter().map(|&end| vec![row[0], end, row[2].map(|n| n + step)]));
                }
            }
            rows
        })
    }
}
