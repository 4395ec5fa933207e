//! `$1`, `$2` and so on. Each is bound as a literal, so a value is never read as SQL.

use super::expr::ExprBinder;
use super::*;
use crate::types::cast;

impl ExprBinder<'_, '_> {
    /// Binds operands that belong together, so that a parameter without a type takes that of the first other one.
    pub fn bind_operands<'e>(
        &mut self,
        operands: impl IntoIterator<Item = &'e ast::Expr> + Clone,
    ) -> Result<Vec<Expr>> {
        let catalog = self.binder.catalog;
        let mut bound = Vec::new();
        for operand in operands.clone() {
            let is_parameter = catalog.parameters.number_of(operand).is_some();
            bound.push(if is_parameter { None } else { Some(self.bind(operand)?) });
        }
        let ty = bound.iter().flatten().next().map(|expr| expr.ty.clone());
        let mut all = Vec::new();
        for (operand, bound) in operands.into_iter().zip(bound) {
            if let (None, Some(ty)) = (&bound, &ty) {
                catalog.parameters.expect(operand, ty);
            }
            all.push(bound.map_or_else(|| self.bind(operand), Ok)?);
        }
        Ok(all)
    }
}

impl Binder<'_> {
    /// None if `expr` is no parameter.
    pub(super) fn parameter(&self, expr: &ast::Expr) -> Option<Result<Expr>> {
        let parameters = &self.catalog.parameters;
        let number = parameters.number_of(expr)?;
        let Some(given) = parameters.given.get(number) else {
            return Some(Err(Error::sql("this parameter has no value").at(&expr.span)));
        };
        let is_declared = given.ty.is_some();
        let ty = parameters.type_of(number);
        let bound = self.literal_of(&given.value, ty, is_declared);
        Some(bound.map_err(|error| error.context(expr.span.text()).at(&expr.span)))
    }

    fn literal_of(&self, value: &Value, ty: DataType, is_declared: bool) -> Result<Expr> {
        let zone = &self.context.zone;
        let text = match value {
            Value::Null => return Ok(Expr::null(ty)),
            Value::Text(text) => text,
            Value::Bytes(_) => return Ok(Expr::literal(value.clone(), DataType::BYTES)),
            _ => return Err(Error::sql("a parameter is given as text, as bytes or as NULL")),
        };
        let convert = |ty: &DataType| cast::cast(value, &DataType::STRING, ty, zone);
        // What it is compared with must not cut or round it.
        let ty = match ty {
            _ if ty.is_text() => DataType::STRING,
            _ if ty.is_binary() => DataType::BYTES,
            _ if !is_declared
                && ty.as_decimal().is_some()
                && let Some(digits) = number(text) =>
            {
                return literal::bind(&ast::Literal::Number(digits), zone);
            }
            DataType::Time(_) if convert(&ty)? != convert(&DataType::Time(3))? => DataType::Time(3),
            DataType::Timestamp(_) if convert(&ty)? != convert(&DataType::Timestamp(9))? => {
                DataType::Timestamp(9)
            }
            DataType::TimestampLtz(_) if convert(&ty)? != convert(&DataType::TimestampLtz(9))? => {
                DataType::TimestampLtz(9)
            }
            ty => ty,
        };
        if !cast::exists(&DataType::STRING, &ty) {
            return Err(cast::no_cast(&DataType::STRING, &ty));
        }
        Ok(Expr::literal(convert(&ty)?, ty))
    }

    /// Has the bare parameters of an INSERT take the types of the columns that they go to.
    pub(super) fn expect_columns(&self, query: &ast::Query, types: &[DataType]) {
        let parameters = &self.catalog.parameters;
        match &query.body {
            ast::QueryBody::Values(rows) => {
                for (expr, ty) in rows.iter().flat_map(|row| row.iter().zip(types)) {
                    parameters.expect(expr, ty);
                }
            }
            ast::QueryBody::Select(select) => {
                for (item, ty) in select.items.iter().zip(types) {
                    let ast::SelectItem::Expr { expr, .. } = item else { break };
                    parameters.expect(expr, ty);
                }
            }
            _ => {}
        }
    }
}

/// The text as SQL writes that number, if it is one.
fn number(text: &str) -> Option<String> {
    let text = text.trim();
    let (sign, digits) =
        (if text.starts_with('-') { "-" } else { "" }, text.trim_start_matches(['+', '-']));
    let is_finite =
        digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') && text.parse::<f64>().is_ok();
    let zero = if digits.starts_with('.') { "0" } else { "" };
    if is_finite { Some(format!("{sign}{zero}{digits}")) } else { None }
}
