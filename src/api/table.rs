//! The Table API. It writes SQL, so it has the same plans and the same errors.

use std::fmt;
use std::time::Duration;

use super::Expr;

pub(super) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A query that is built step by step, for [`Session::query`](crate::Session::query) and
/// [`Session::create_view`](crate::Session::create_view). It is shown as its SQL, and any text of SQL
/// converts to one.
///
/// ```
/// use plimsoll::{Session, Table, col};
///
/// let mut session = Session::new();
/// session.create_table("scores", "name STRING, score INT", [("al", 5), ("bo", 3), ("al", 8)])?;
/// let totals = Table::named("scores")
///     .group_by([col("name")])
///     .select([col("name"), col("score").sum().alias("total")])
///     .filter(col("total").gt(10));
/// session.create_view("totals", totals)?;
/// let names = Table::from("SELECT * FROM totals").select([col("name")]);
/// assert_eq!(session.query(names)?.final_table()?[0].to_string(), "[al]");
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Table {
    from: Origin,
    alias: Option<String>,
    /// Those that it has, in the order in which SQL applies them.
    clauses: Vec<(Clause, String)>,
    /// Those of its GROUP BY.
    keys: Vec<Expr>,
}

#[derive(Clone, Debug)]
enum Origin {
    Named(String),
    Query(String),
    Join(String),
    Window(String),
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Clause {
    Where,
    GroupBy,
    OrderBy,
    Select,
    Limit,
}

/// A kind of window for [`Table::window`]. Each is by the time attribute `time`.
#[derive(Clone, Debug)]
pub struct Window {
    function: &'static str,
    /// What follows the table in the call.
    rest: String,
}

impl Window {
    fn new(function: &'static str, time: &str, lengths: &[Duration]) -> Window {
        let lengths = list(lengths.iter().map(|&length| Expr::from(length).to_string()));
        Window { function, rest: format!(", DESCRIPTOR({}), {lengths}", quote(time)) }
    }

    /// Windows of one size, end to end.
    pub fn tumble(time: &str, size: Duration) -> Window {
        Window::new("TUMBLE", time, &[size])
    }

    /// Windows of one size, one after each `slide`.
    pub fn hop(time: &str, slide: Duration, size: Duration) -> Window {
        Window::new("HOP", time, &[slide, size])
    }

    /// Windows that grow by `step` until they have `size`.
    pub fn cumulate(time: &str, step: Duration, size: Duration) -> Window {
        Window::new("CUMULATE", time, &[step, size])
    }

    /// For each value of the columns `keys`, windows that end after `gap` without a row.
    pub fn session(time: &str, gap: Duration, keys: &[&str]) -> Window {
        let mut window = Window::new("SESSION", time, &[gap]);
        if !keys.is_empty() {
            window.rest.insert_str(
                0,
                &format!(" PARTITION BY ({})", list(keys.iter().map(|key| quote(key)))),
            );
        }
        window
    }
}

/// The line break ends a comment that the query may end with.
fn subquery(query: &str) -> String {
    format!("({}\n)", query.trim_end().trim_end_matches(';'))
}

fn both(first: Option<String>, second: String) -> String {
    match first {
        Some(first) => format!("({first}) AND ({second})"),
        None => second,
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

impl Table {
    fn new(from: Origin) -> Table {
        Table { from, alias: None, clauses: Vec::new(), keys: Vec::new() }
    }

    /// The table or view with this name, in the database in use.
    pub fn named(name: &str) -> Table {
        Table::new(Origin::Named(quote(name)))
    }

    /// The same rows, with no clause of its own.
    fn closed(self) -> Table {
        if self.clauses.is_empty() {
            return self;
        }
        Table { alias: self.name(), ..Table::new(Origin::Query(self.to_string())) }
    }

    /// Its columns are found under this name, whatever is done to it.
    fn name(&self) -> Option<String> {
        match (&self.alias, &self.from) {
            (Some(name), _) | (None, Origin::Named(name)) => Some(name.clone()),
            _ => None,
        }
    }

    /// Takes away the filter of a join that has no other clause. A subquery would hide the names of its tables.
    fn take_filter_of_join(&mut self) -> Option<String> {
        let has_one =
            matches!((&self.from, &self.clauses[..]), (Origin::Join(_), [(Clause::Where, _)]));
        has_one.then(|| self.clauses.remove(0).1)
    }

    fn with(self, clause: Clause, text: String) -> Table {
        // ORDER BY reads the columns both before and after a SELECT, so it goes on either side of one.
        let fits = |(other, _): &(Clause, String)| {
            *other < clause || (*other, clause) == (Clause::Select, Clause::OrderBy)
        };
        let mut table = if self.clauses.iter().all(fits) { self } else { self.closed() };
        table.clauses.push((clause, text));
        table
    }

    /// As it stands after FROM.
    fn source(&self) -> String {
        let alias = self.alias.as_ref().map_or(String::new(), |alias| format!(" AS {alias}"));
        match &self.from {
            Origin::Query(query) => format!("{}{alias}", subquery(query)),
            Origin::Named(text) | Origin::Join(text) | Origin::Window(text) => {
                format!("{text}{alias}")
            }
        }
    }

    /// These columns. After [`group_by`](Self::group_by) they are keys and aggregates.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Table {
        let items = list(columns.into_iter().map(|column| self.item(&column)));
        self.with(Clause::Select, items)
    }

    /// A key of the grouping is selected by its expression or by its alias, and has that alias.
    fn item(&self, column: &Expr) -> String {
        let is_selected = self.clauses.iter().any(|(clause, _)| *clause >= Clause::Select);
        let (text, keys) = (column.to_string(), if is_selected { &[][..] } else { &self.keys });
        let key = keys.iter().find(|key| key.to_string() == text);
        let key = key.or_else(|| keys.iter().find(|key| key.alias.as_ref() == Some(&text)));
        let value = key.unwrap_or(column);
        match column.alias.as_ref().or(value.alias.as_ref()) {
            Some(alias) => format!("{value} AS {alias}"),
            None => value.to_string(),
        }
    }

    /// The rows for which the condition holds.
    pub fn filter(mut self, condition: Expr) -> Table {
        let earlier = self.take_filter_of_join();
        self.with(Clause::Where, both(earlier, condition.to_string()))
    }

    /// Groups the rows for the [`select`](Self::select) that must follow. That may name a key by its [alias](Expr::alias).
    pub fn group_by(self, keys: impl IntoIterator<Item = Expr>) -> Table {
        let keys = Vec::from_iter(keys);
        let grouped = self.with(Clause::GroupBy, list(keys.iter().map(Expr::to_string)));
        Table { keys, ..grouped }
    }

    /// The rows in order.
    pub fn order_by(self, keys: impl IntoIterator<Item = Expr>) -> Table {
        let key = |it: Expr| format!("{it}{}", if it.is_descending { " DESC" } else { "" });
        self.with(Clause::OrderBy, list(keys.into_iter().map(key)))
    }

    /// The first rows.
    pub fn limit(self, count: u64) -> Table {
        self.with(Clause::Limit, count.to_string())
    }

    /// Gives it a name for [`Expr::of`], which a join of a table with itself needs.
    pub fn alias(self, name: &str) -> Table {
        let table = if let Origin::Join(_) = self.from {
            Table::from(self.to_string())
        } else {
            self.closed()
        };
        Table { alias: Some(quote(name)), ..table }
    }

    /// The pairs of rows for which the condition holds.
    pub fn join(self, other: impl Into<Table>, on: Expr) -> Table {
        self.joined("JOIN", other.into(), &on)
    }

    /// Likewise, and the rows of this table that have no partner, with NULLs.
    pub fn left_join(self, other: impl Into<Table>, on: Expr) -> Table {
        self.joined("LEFT JOIN", other.into(), &on)
    }

    fn joined(mut self, kind: &str, mut other: Table, on: &Expr) -> Table {
        let on = both(other.take_filter_of_join(), on.to_string());
        let right = match other.closed() {
            other @ Table { from: Origin::Join(_), .. } => format!("({})", other.source()),
            other => other.source(),
        };
        let filter = self.take_filter_of_join();
        let joined =
            Table::new(Origin::Join(format!("{} {kind} {right} ON {on}", self.closed().source())));
        filter.into_iter().fold(joined, |joined, filter| joined.with(Clause::Where, filter))
    }

    /// Adds `window_start`, `window_end` and `window_time`. Group by the first two for a result
    /// for each window. All columns have the table's name, so give a join an [`alias`](Self::alias) first.
    pub fn window(self, Window { function, rest }: Window) -> Table {
        let call = format!("{function}(TABLE {}{rest})", subquery(&self.to_string()));
        Table { alias: self.name(), ..Table::new(Origin::Window(call)) }
    }

    /// The rows of both.
    pub fn union_all(self, other: impl Into<Table>) -> Table {
        let [first, second] = [self, other.into()].map(|it| Table::from(it.to_string()).source());
        Table::from(format!("{first} UNION ALL {second}"))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Origin::Query(query), []) = (&self.from, &self.clauses[..]) {
            return f.write_str(query);
        }
        let text = |wanted| {
            self.clauses.iter().find(|(clause, _)| *clause == wanted).map(|(_, text)| text.as_str())
        };
        write!(f, "SELECT {} FROM {}", text(Clause::Select).unwrap_or("*"), self.source())?;
        let keywords = [
            (Clause::Where, "WHERE"),
            (Clause::GroupBy, "GROUP BY"),
            (Clause::OrderBy, "ORDER BY"),
            (Clause::Limit, "LIMIT"),
        ];
        let given =
            keywords.into_iter().filter_map(|(clause, keyword)| Some((keyword, text(clause)?)));
        given
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(keyword, text)| write!(f, " {keyword} {text}"))
    }
}

impl From<String> for Table {
    fn from(sql: String) -> Table {
        Table::new(Origin::Query(sql))
    }
}

impl From<&str> for Table {
    fn from(sql: &str) -> Table {
        sql.to_owned().into()
    }
}

impl From<&String> for Table {
    fn from(sql: &String) -> Table {
        sql.clone().into()
    }
}

impl From<&Table> for Table {
    fn from(table: &Table) -> Table {
        table.clone()
    }
}
