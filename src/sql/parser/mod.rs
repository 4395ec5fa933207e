//! A recursive-descent parser for Flink's grammar. This file has the cursor that all rules share.
//!
//! The rules work on sqlparser's tokens and not on its tree, which has no room for table
//! arguments or for much of MATCH_RECOGNIZE, and whose spans leave out keywords and parentheses.
//! They look ahead but never back up, and they name keywords and symbols by phrases such as
//! `"ORDER BY"` or `"ROW ("`.

mod call;
mod data_type;
mod ddl;
mod expr;
mod group_by;
mod interval;
mod json;
mod materialized;
mod pattern;
mod query;
mod statement;
mod table;

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use super::ast::{Name, ObjectName, Property};
use super::lexer::{Token, TokenKind, tokenize};
use crate::error::{Error, Result, Source, Span};

/// Later stages recurse over the tree, so its height is what bounds their stack.
const MAX_HEIGHT: usize = 200;

/// How many bytes of SQL a statement may repeat when its shorthands are written out.
const MAX_COPIED: usize = 4 << 20;

/// Words that are names only in back-quotes. Flink reserves hundreds more, which are unambiguous.
const RESERVED: &str = "AND AS BETWEEN BY CASE DISTINCT ELSE EXCEPT FALSE FROM GROUP HAVING IN \
    INTERSECT INTO IS JOIN LIKE NOT NULL ON OR ORDER SELECT TABLE THEN TRUE UNION UNKNOWN USING \
    VALUES WHEN WHERE WITH";

pub(super) struct Parser {
    source: Arc<Source>,
    /// Ends with [`TokenKind::End`], which `next` never passes.
    tokens: Vec<Token>,
    next: usize,
    /// How many calls of [`Self::nested`] are open.
    depth: usize,
    /// The height of the tallest tree made within the innermost of them.
    height: usize,
    /// The bytes of SQL that this statement has repeated.
    copied: usize,
}

impl Parser {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Result<Self> {
        let tokens = tokenize(source, range)?;
        Ok(Parser { source: Arc::clone(source), tokens, next: 0, depth: 0, height: 0, copied: 0 })
    }

    fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    fn previous(&self) -> &Token {
        &self.tokens[self.next.saturating_sub(1)]
    }

    fn at_end(&self) -> bool {
        self.peek(0).kind == TokenKind::End
    }

    /// Takes one token, and gives its text.
    fn advance(&mut self) -> String {
        let text = self.peek(0).text.clone();
        self.next += usize::from(!self.at_end());
        text
    }

    fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, word)| self.peek(ahead).is(word))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.next += phrase.split(' ').count();
        }
        found
    }

    /// Takes the first of `phrases` that stands here.
    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    /// Takes the first phrase that stands here, and gives its meaning.
    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|choice| choice.1)
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        match phrase.split(' ').find(|word| !self.eat(word)) {
            Some(word) => Err(self.expected(&format!("`{word}`"))),
            None => Ok(()),
        }
    }

    /// Applies `rule` if `phrase` stands here.
    fn after<T>(
        &mut self,
        phrase: &str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(phrase).then(|| rule(self)).transpose()
    }

    /// One or more of `item`, with commas between.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list after `phrase`, or an empty one if that is not here.
    fn list_after<T>(
        &mut self,
        phrase: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.eat(phrase) { self.list(item) } else { Ok(Vec::new()) }
    }

    fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inside = rule(self)?;
        self.expect(")")?;
        Ok(inside)
    }

    fn parenthesized_list<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = self.list(item)?;
        if self.eat(")") { Ok(items) } else { Err(self.expected("`,` or `)`")) }
    }

    /// Where the next token starts.
    fn start(&self) -> usize {
        self.peek(0).range.start
    }

    /// From `start` to the end of the last token taken.
    fn since(&self, start: usize) -> Span {
        Span::new(&self.source, start..self.previous().range.end.max(start))
    }

    fn with_hints_since(&self, start: usize) -> Span {
        match self.previous().hints.last() {
            Some(hint) => Span::new(&self.source, start..hint.end + "*/".len()),
            None => self.since(start),
        }
    }

    fn here(&self) -> Span {
        Span::new(&self.source, self.peek(0).range.clone())
    }

    fn expected(&self, what: &str) -> Error {
        let here = self.here();
        let found = match self.peek(0).kind {
            TokenKind::End => "the end of the input".to_owned(),
            TokenKind::Text | TokenKind::Hex => "a string".to_owned(),
            TokenKind::QuotedName => here.text().to_owned(),
            _ => format!("`{}`", here.text()),
        };
        Error::sql(format!("syntax error: expected {what}, found {found}")).at(&here)
    }

    /// Like [`Self::expected`], where a word may be a slip for one of `keywords`.
    fn expected_keyword(&self, what: &str, keywords: &str) -> Error {
        let found = self.peek(0);
        if found.kind != TokenKind::Word || found.is_any(keywords) {
            return self.expected(what);
        }
        self.expected(what).suggest(&found.text, keywords.split_ascii_whitespace())
    }

    /// Refuses the first of `phrases` that stands here.
    fn refuse(&mut self, phrases: &[&'static str]) -> Result<()> {
        let start = self.start();
        match self.eat_any(phrases) {
            Some(phrase) => Err(unsupported(phrase.trim_end_matches(" ("), &self.since(start))),
            None => Ok(()),
        }
    }

    /// Applies a rule that can recur, or that builds a chain with [`Self::grow`].
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_height(self.depth)?;
        let siblings = std::mem::take(&mut self.height);
        self.depth += 1;
        let tree = rule(self)?;
        self.depth -= 1;
        self.grow()?;
        self.height = self.height.max(siblings);
        Ok(tree)
    }

    /// Accounts for a node above all that the innermost [`Self::nested`] rule has made.
    fn grow(&mut self) -> Result<()> {
        self.height += 1;
        self.check_height(self.height)
    }

    fn check_height(&self, height: usize) -> Result<()> {
        if height <= MAX_HEIGHT {
            return Ok(());
        }
        Err(Error::sql(format!("the statement is nested more than {MAX_HEIGHT} levels deep"))
            .at(&self.here())
            .help("each operator or join of a chain is a level; move parts of it into views"))
    }

    /// The length of the SQL so far, with its shorthands written out. What this gains over a rule
    /// is the cost of copying that rule's tree.
    fn written(&self) -> usize {
        self.start() + self.copied
    }

    /// Accounts for a copy. Copies of copies would otherwise grow exponentially.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.copied = self.copied.saturating_add(bytes);
        if self.copied <= MAX_COPIED {
            return Ok(());
        }
        Err(Error::sql("the statement is too large once its repeated operands are written out")
            .at(&self.here())
            .help("name the operand of BETWEEN, CASE or a grouping set in a subquery"))
    }

    fn at_name(&self) -> bool {
        let token = self.peek(0);
        token.kind == TokenKind::QuotedName
            || token.kind == TokenKind::Word && !token.is_any(RESERVED)
    }

    fn name(&mut self) -> Result<Name> {
        if self.peek(0).is_any(RESERVED) {
            let word = &self.peek(0).text;
            let help = format!("a name that is a keyword needs back-quotes: `{word}`");
            return Err(self.expected("a name").help(help));
        }
        self.any_name()
    }

    /// A name in a place where no keyword can stand.
    fn any_name(&mut self) -> Result<Name> {
        match self.peek(0).kind {
            TokenKind::Word | TokenKind::QuotedName if !self.peek(0).text.is_empty() => {
                Ok(Name { span: self.here(), text: self.advance() })
            }
            _ => Err(self.expected("a name")),
        }
    }

    /// `(a, b, c)`.
    fn names(&mut self) -> Result<Vec<Name>> {
        self.parenthesized_list(Self::name)
    }

    fn optional_names(&mut self) -> Result<Vec<Name>> {
        if self.at("(") { self.names() } else { Ok(Vec::new()) }
    }

    /// `a.b.c`, up to any `.*`.
    fn path(&mut self) -> Result<Vec<Name>> {
        let mut path = vec![self.name()?];
        while !self.at(". *") && self.eat(".") {
            path.push(self.any_name()?);
        }
        Ok(path)
    }

    pub fn lone_name(&mut self) -> Result<ObjectName> {
        let name = self.object_name()?;
        if self.at_end() { Ok(name) } else { Err(self.expected("the end of the name")) }
    }

    fn object_name(&mut self) -> Result<ObjectName> {
        let start = self.start();
        let parts: Vec<_> = self.path()?.into_iter().map(|name| name.text).collect();
        let span = self.since(start);
        if parts.len() > 3 {
            let message = "a name has at most three parts: catalog, database and object";
            return Err(Error::sql(message).at(&span));
        }
        Ok(ObjectName { parts, span })
    }

    fn string(&mut self) -> Result<String> {
        if self.peek(0).kind != TokenKind::Text {
            return Err(self.expected("a string in single quotes"));
        }
        let mut text = self.advance();
        // A literal goes on in the next line. Within one line, a comma is more likely missing.
        while self.peek(0).kind == TokenKind::Text
            && self.source.text[self.previous().range.end..self.start()].contains('\n')
            && !self.peek(1).is("=")
        {
            text += &self.advance();
        }
        Ok(text)
    }

    /// A string with its place: the key of an option or a setting.
    fn key(&mut self) -> Result<Name> {
        let start = self.start();
        Ok(Name { text: self.string()?, span: self.since(start) })
    }

    fn whole_number<T: FromStr>(&mut self) -> Result<T> {
        let token = self.peek(0);
        if token.kind != TokenKind::Number || !token.text.bytes().all(|x| x.is_ascii_digit()) {
            return Err(self.expected("a whole number"));
        }
        let (span, digits) = (self.here(), self.advance());
        digits.parse().map_err(|_| Error::sql(format!("{digits} is too large here")).at(&span))
    }

    fn property(&mut self) -> Result<Property> {
        let start = self.start();
        // Hints may leave their keys bare.
        let key = if self.at_name() && self.peek(1).is("=") { self.name() } else { self.key() }?;
        self.expect("=")?;
        Ok(Property { key: key.text, value: self.string()?, span: self.since(start) })
    }

    fn properties(&mut self) -> Result<Vec<Property>> {
        if self.eat("( )") { Ok(Vec::new()) } else { self.parenthesized_list(Self::property) }
    }

    /// The arguments of each hint called `wanted` after the last token. Others only tune Flink.
    fn hints(&self, wanted: &str) -> Result<Vec<Property>> {
        let mut properties = Vec::new();
        for range in &self.previous().hints {
            let mut hints = Parser::new(&self.source, range.clone())?;
            while !hints.at_end() {
                if hints.peek(1).is("(") && hints.eat(wanted) {
                    properties.extend(hints.properties()?);
                } else {
                    hints.advance();
                }
            }
        }
        Ok(properties)
    }
}

fn unsupported(what: &str, span: &Span) -> Error {
    Error::sql(format!("{what} is not supported")).at(span)
}
