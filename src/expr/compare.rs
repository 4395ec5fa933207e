//! Comparisons and the tests of logic, which the planner builds and takes apart itself.

use std::cmp::Ordering;

use arrow_buffer::{BooleanBuffer, NullBuffer};
use foldhash::HashSet;

use super::{Expr, Kernel};
use crate::error::{Error, Result, Span};
use crate::types::{Column, Data, DataType, Value, Zone, decimal, is_inline};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    const ALL: [Self; 6] = [
        Self::Equal,
        Self::NotEqual,
        Self::Less,
        Self::LessOrEqual,
        Self::Greater,
        Self::GreaterOrEqual,
    ];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|comparison| comparison.symbol() == symbol)
    }

    /// The comparison with its operands swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }

    /// Whether it holds for operands in this order. NaN is in no order with anything.
    #[inline]
    pub(super) fn holds(self, order: Option<Ordering>) -> bool {
        // In the order of the variants, a bit for each of less, equal and greater, from the right.
        let accepted: u8 = [0b010, 0b101, 0b001, 0b011, 0b100, 0b110][self as usize];
        order.map_or(self == Self::NotEqual, |order| accepted >> (order as i8 + 1) & 1 == 1)
    }

    fn of_columns(self, left: &Column, right: &Column) -> Column {
        #[inline(always)]
        fn pairs<T>(a: &[T], b: &[T], test: impl Fn(&T, &T) -> bool) -> BooleanBuffer {
            let word = |(a, b): (&[T], &[T])| {
                let bits = a.iter().zip(b).rev();
                bits.fold(0, |word, (a, b)| 2 * word + u64::from(test(a, b))).to_le()
            };
            let words: Vec<_> = a.chunks(64).zip(b.chunks(64)).map(word).collect();
            BooleanBuffer::new(words.into(), 0, a.len())
        }
        fn each<T: PartialOrd>(comparison: Comparison, a: &[T], b: &[T]) -> BooleanBuffer {
            match comparison {
                Comparison::Equal => pairs(a, b, T::eq),
                Comparison::NotEqual => !&pairs(a, b, T::eq),
                Comparison::Less => pairs(a, b, T::lt),
                Comparison::LessOrEqual => pairs(a, b, T::le),
                Comparison::Greater | Comparison::GreaterOrEqual => {
                    each(comparison.flipped(), b, a)
                }
            }
        }
        // Short texts are equal just if their views are.
        let is_short = |views: &[u128]| views.iter().all(|&view| is_inline(view));
        let values = match (&left.data, &right.data) {
            (Data::Int(a), Data::Int(b)) => each(self, a.values(), b.values()),
            (Data::Float(a), Data::Float(b)) => each(self, a.values(), b.values()),
            (Data::Wide(a), Data::Wide(b)) => each(self, a.values(), b.values()),
            (Data::Text(a), Data::Text(b))
                if matches!(self, Self::Equal | Self::NotEqual)
                    && (is_short(b.views()) || is_short(a.views())) =>
            {
                each(self, a.views(), b.views())
            }
            (Data::Text(a), Data::Text(b)) => BooleanBuffer::collect_bool(left.len(), |i| {
                self.holds(Some(a.value(i).cmp(b.value(i))))
            }),
            _ => left.values().zip(right.values()).map(|(a, b)| self.of_values(&a, &b)).collect(),
        };
        Column::from_bools(values, NullBuffer::union(left.nulls(), right.nulls()))
    }

    fn of_values(self, left: &Value, right: &Value) -> bool {
        self.holds(match (left, right) {
            (Value::Int(a), Value::Int(b)) => a.partial_cmp(b),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
            _ => Some(left.cmp(right)),
        })
    }
}

/// The type in which two values are compared. Text is converted to whatever it meets.
fn comparable_type(a: &DataType, b: &DataType) -> Option<DataType> {
    a.common(b).or_else(|| match if a.is_text() { (a, b) } else { (b, a) } {
        (text, _) if !text.is_text() => None,
        (_, exact) if exact.as_decimal().is_some() => exact.common(&DataType::Decimal(38, 18)),
        (_, DataType::Array(_) | DataType::Map(..) | DataType::Multiset(_) | DataType::Row(_)) => {
            None
        }
        (_, other) => Some(other.clone()).filter(|other| !other.is_interval()),
    })
}

/// The scales of two exact numbers, if no DECIMAL holds all the digits of both.
fn scales_too_far_apart(a: &DataType, b: &DataType) -> Option<[u8; 2]> {
    let ((p, s), (q, t)) = (a.as_decimal()?, b.as_decimal()?);
    ((p - s).max(q - t) + s.max(t) > 38).then_some([s, t])
}

impl Expr {
    /// Converts two operands so that their values, and their packed forms, can be compared.
    pub fn comparable(self, other: Expr, zone: &Zone, span: &Span) -> Result<[Expr; 2]> {
        use DataType::*;
        let alike = match (&self.ty, &other.ty) {
            (Timestamp(0..=3), Timestamp(0..=3)) | (TimestampLtz(0..=3), TimestampLtz(0..=3)) => {
                true
            }
            (a, b) => a.is_integer() && b.is_integer() || a.is_text() && b.is_text(),
        };
        if alike {
            return Ok([self, other]);
        }
        let ty = comparable_type(&self.ty, &other.ty).ok_or_else(|| {
            Error::sql(format!("cannot compare {} with {}", self.ty, other.ty)).at(span)
        })?;
        Ok([self.cast(&ty, zone, span)?, other.cast(&ty, zone, span)?])
    }

    pub fn compare(
        self,
        comparison: Comparison,
        other: Expr,
        zone: &Zone,
        span: &Span,
    ) -> Result<Expr> {
        if let (Some(left), Some(right), Comparison::Equal | Comparison::NotEqual) =
            (self.row_fields(), other.row_fields(), comparison)
            && left.len() == right.len()
        {
            // Field by field, so that a NULL makes it unknown and a join finds its keys.
            let fields =
                left.into_iter().zip(right).map(|(a, b)| a.compare(comparison, b, zone, span));
            let fields = fields.collect::<Result<_>>()?;
            return Ok(if comparison == Comparison::Equal {
                Expr::and(fields)
            } else {
                Expr::or(fields)
            });
        }
        let exact = scales_too_far_apart(&self.ty, &other.ty).map(|[left, right]| {
            let kernel = Kernel::strict(move |args| {
                let a = decimal::widen(args[0].wide(), right);
                Ok(comparison.holds(Some(a.cmp(&decimal::widen(args[1].wide(), left)))).into())
            });
            // Under another name, since a join must not take these operands for keys of one type.
            let name = if comparison == Comparison::Equal { "==" } else { comparison.symbol() };
            Expr::call(name, vec![self.clone(), other.clone()], DataType::Boolean, kernel, span)
        });
        if let Some(exact) = exact.clone()
            && comparison != Comparison::Equal
        {
            return Ok(exact);
        }
        let kernel =
            Kernel::strict(move |args| Ok(comparison.of_values(&args[0], &args[1]).into()))
                .columnar(move |args| Ok(comparison.of_columns(&args[0], &args[1])));
        let args = self.comparable(other, zone, span)?.into();
        let alike =
            Expr::call(comparison.symbol(), args, DataType::Boolean, kernel, span).harmless();
        // Equal numbers are equal when rounded too, which gives a join its key.
        Ok(match exact {
            Some(exact) => Expr::and(vec![alike, exact]),
            None => alike,
        })
    }

    /// The fields of `(a, b)`, whether or not it has been folded into a constant.
    pub fn row_fields(&self) -> Option<Vec<Expr>> {
        match (self.as_call(), self.as_literal(), &self.ty) {
            (Some(("ROW", fields)), ..) => Some(fields.to_vec()),
            (_, Some(Value::List(values)), DataType::Row(fields)) => Some(
                values
                    .iter()
                    .zip(fields.iter())
                    .map(|(v, x)| Expr::literal(v.clone(), x.ty.clone()))
                    .collect(),
            ),
            _ => None,
        }
    }

    /// `IS NOT DISTINCT FROM`, for operands that are [`comparable`](Self::comparable).
    pub fn same_as(self, other: Expr) -> Expr {
        let kernel = Kernel::total(|args| Ok((args[0] == args[1]).into()));
        Expr::call(
            "IS NOT DISTINCT FROM",
            vec![self, other],
            DataType::Boolean,
            kernel,
            &Span::default(),
        )
    }

    pub fn in_list(self, list: Vec<Expr>, zone: &Zone, span: &Span) -> Result<Expr> {
        /// Up to this many comparisons of whole columns beat a look-up for each row.
        const SHORT: usize = 8;
        /// The most terms that the copies of the operand may have.
        const MAX_COPIED: usize = 1_000_000;
        let constants =
            list.iter().all(|item| item.as_literal().is_some_and(|value| !value.is_null()));
        let common = list.iter().try_fold(self.ty.clone(), |ty, item| ty.common(&item.ty));
        let rounds = list.iter().any(|item| scales_too_far_apart(&self.ty, &item.ty).is_some());
        let exact = |ty: &DataType| !rounds && !ty.is_float() && !matches!(ty, DataType::Row(_));
        let Some(ty) = common.filter(|ty| constants && list.len() > SHORT && exact(ty)) else {
            if (self.size() - 1).saturating_mul(list.len()) > MAX_COPIED {
                let error = Error::sql("IN would repeat its operand too often").at(span);
                return Err(error.help("name the operand in a subquery"));
            }
            let equal = |item| self.clone().compare(Comparison::Equal, item, zone, span);
            return Ok(Expr::or(list.into_iter().map(equal).collect::<Result<_>>()?));
        };
        let args = [self].into_iter().chain(list).map(|arg| arg.cast(&ty, zone, span));
        let args = args.collect::<Result<Vec<_>>>()?;
        let members: HashSet<Value> =
            args[1..].iter().filter_map(Expr::as_literal).cloned().collect();
        let list = Value::List(args[1..].iter().filter_map(Expr::as_literal).cloned().collect());
        let kernel = Kernel::strict(move |args| Ok(members.contains(&args[0]).into()));
        let args = vec![args[0].clone(), Expr::literal(list, DataType::array(ty))];
        Ok(Expr::call("IN", args, DataType::Boolean, kernel, span))
    }

    /// `NOT`, of a BOOLEAN.
    pub fn negated(mut self) -> Expr {
        if matches!(self.as_call(), Some(("NOT", _))) {
            return self.args.remove(0);
        }
        let kernel = Kernel::strict(|args| Ok((!args[0].is_true()).into()))
            .columnar(|args| Ok(Column::from_bools(args[0].is(false), args[0].nulls().cloned())));
        Expr::call("NOT", vec![self], DataType::Boolean, kernel, &Span::default()).harmless()
    }

    /// `IS NOT NULL`.
    pub fn present(&self) -> Expr {
        self.clone().null_test().negated()
    }

    /// `IS NULL`.
    pub fn null_test(self) -> Expr {
        let kernel = Kernel::total(|args| Ok(args[0].is_null().into())).columnar(|args| {
            let none = || BooleanBuffer::new_unset(args[0].len());
            Ok(Column::from_bools(args[0].nulls().map_or_else(none, |nulls| !nulls.inner()), None))
        });
        Expr::call("IS NULL", vec![self], DataType::Boolean, kernel, &Span::default()).harmless()
    }
}
