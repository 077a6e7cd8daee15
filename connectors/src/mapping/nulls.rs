//! Gives a filter's comparisons the meaning that they have in SQL.
//!
//! In CEL, `name != "bob"` is true if `name` is null. In SQL the answer is unknown. So the operands
//! of `==`, `!=` and `in` are passed through a function that fails on null. CEL's `&&`, `||` and `!`
//! treat a failure as SQL treats an unknown answer.

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::{Context, ExecutionError, IdedExpr, Value};

use crate::SettingError;

/// No expression that a user writes can have this name.
const NOT_NULL: &str = "@not_null";

/// The functions that a rewritten expression needs.
pub(super) fn functions() -> Result<Context<'static, 'static>, SettingError> {
    let not_null = |value: Value| match value {
        Value::Null => Err(ExecutionError::ValuesNotComparable(Value::Null, Value::Null)),
        value => Ok(value),
    };
    let mut functions = Context::default();
    functions
        .add_function(NOT_NULL, not_null)
        .map_err(|error| SettingError::new("filter", error))?;
    Ok(functions)
}

/// A comparison that spells out `null`, as `deleted_at == null` does, is left as it is.
pub(super) fn rewrite(condition: &mut IdedExpr) {
    let Expr::Call(CallExpr { func_name, args, .. }) = &mut condition.expr else { return };
    match func_name.as_str() {
        operators::LOGICAL_AND | operators::LOGICAL_OR | operators::LOGICAL_NOT => {
            args.iter_mut().for_each(rewrite);
        }
        // As in SQL's CASE, an unknown condition takes the second branch.
        operators::CONDITIONAL => args.iter_mut().skip(1).for_each(rewrite),
        operators::EQUALS | operators::NOT_EQUALS | operators::IN
            if !args.iter().any(spells_null) =>
        {
            args.iter_mut().for_each(require_value);
        }
        _ => {}
    }
}

fn spells_null(operand: &IdedExpr) -> bool {
    match &operand.expr {
        Expr::Literal(literal) => *literal == LiteralValue::Null,
        Expr::List(list) => list.elements.iter().any(spells_null),
        _ => false,
    }
}

fn require_value(operand: &mut IdedExpr) {
    if matches!(operand.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_)) {
        return;
    }
    rewrite(operand);
    let inner = IdedExpr { id: operand.id, expr: std::mem::take(&mut operand.expr) };
    operand.expr =
        Expr::Call(CallExpr { func_name: NOT_NULL.into(), target: None, args: vec![inner] });
}
